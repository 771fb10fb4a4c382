package check

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func warningsOf(t *testing.T, text string) (warnings []string) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(path, []byte("version: 1\n"+text), 0o600))
	result, err := File(path, time.Date(2026, time.March, 2, 0, 0, 0, 0, time.UTC))
	require.NoError(t, err, text)
	for _, w := range result.Warnings {
		warnings = append(warnings, fmt.Sprintf("%d: %s", w.Line, w.Text))
	}
	return warnings
}

func TestWarnsOfWhatCannotBeMeant(t *testing.T) {
	const ten = "limits: {a: 10/minute}\ndefault: a\n"
	for text, want := range map[string]string{
		ten + "routes: {/x: {limit: a, cost: 11}}":                                      `4: route "/x" costs 11, but limit "a" at line 2 allows 10 at once, so it is always refused`,
		ten + "routes: {/x: {limit: a, cost: 6, headroom: 50%}}":                        "allows 5 at once with 50% headroom",
		ten + "routes: {/x: {limit: a, cost: 11, estimate: true}}":                      "each request reserves all of it",
		ten + "routes: {/x: {limit: a, cost: 6}}\nplans: {free: {a: 5/minute}}":         "at line 5 allows 5",
		ten + "exceptions: [{callers: x, exempt: true, until: '2026-03-01T10:00:00Z'}]": "4: this exception ended at 2026-03-01T10:00:00Z",
		"limits: {a: {rate: 99/minute, burst: 2}}\ndefault: {limit: a, cost: 3}":        "3: the default route costs 3",
		"limits: {a: {in_flight: 2}}\ndefault: {limit: a, cost: 3, estimate: true}":     "always refused",
		"limits: {a: {rate: 9/second, key: all, ban: 1h}}\ndefault: a":                  "locks everyone out",
		"limits: {a: 10/minute}\ndefault: {limit: a, headroom: 20%}":                    "none can use it",
		"limits: {a: 1000/minute, b: 10/hour}\ndefault: [a, b]":                         `limit "a" is never reached, because limit "b" (10 per hour)`,
		"limits: {a: 1/second, b: 100000/day}\ndefault: [a, b]":                         `limit "b" is never reached`,
	} {
		if warnings := warningsOf(t, text); assert.Len(t, warnings, 1, text) {
			assert.Contains(t, warnings[0], want)
		}
	}
}

func TestIsSilentOnWhatCanBeMeant(t *testing.T) {
	const two = "limits: {a: 1000/minute, b: 10/hour}\ndefault: [a, b]\n"
	for _, text := range []string{
		"limits: {a: 10/minute}\ndefault: {limit: a, cost: 10}\nplans: {closed: {a: 0/minute}}",
		"limits: {a: {rate: 1/minute, key: [caller, Tenant]}}\ndefault: a\nexceptions: [{callers: x, deny: true, until: '2026-03-03T00:00:00Z'}]",
		"limits: {a: 10/second, b: 1000/hour}\ndefault: [a, b]",
		"limits: {a: {rate: 1000/minute, key: all}, b: 10/hour}\ndefault: [a, b]",
		"limits: {a: 1000/minute, b: {rate: 10/hour, failures_only: true}}\ndefault: [a, b]",
		"limits: {a: 1000/minute, b: {rate: 10/hour, dry_run: true}}\ndefault: [a, b]",
		two + "routes: {/x: a}",
		two + "routes: {/x: [{limit: a, cost: 500}, b]}",
		two + "plans: {paid: {b: unlimited}}",
		two + "exceptions: [{addresses: 192.0.2.1, limits: {b: 9000/hour}}]",
	} {
		assert.Empty(t, warningsOf(t, text), text)
	}
}
