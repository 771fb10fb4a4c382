package policy_test

// This file tests what the costliest files take, each in a process with a cap on its memory.

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	tooLarge = "more than 375000 entries"
	// wrongHeaders is found only after all else has been decoded.
	wrongHeaders, foundWrong = "\nheaders: wrong\n", `found "wrong"`
)

// filled repeats unit between head and tail, up to the largest size of a file.
func filled(head, unit, tail string) func() string {
	return func() string { return head + strings.Repeat(unit, (8<<20-len(head)-len(tail))/len(unit)) + tail }
}

// numbered puts n lines between head and tail.
func numbered(head string, n int, format, tail string) func() string {
	return func() string { return head + lines(n, format) + tail }
}

// The race detector multiplies memory, so the files are loaded by a program that is built without it.
// With -v this prints the time and memory of each.
func TestNoFileIsCostlyToRefuse(t *testing.T) {
	program := filepath.Join(t.TempDir(), "load")
	output, err := exec.Command("go", "build", "-o", program, "./testdata/load").CombinedOutput()
	require.NoError(t, err, "%s", output)

	const limits = "version: 1\ndefault: exempt\nlimits: &all\n"
	const json = `{"version": 1, "limits": {}, "default": "exempt", "headers": "wrong", "exceptions": [`
	good, deep := oneLimit("1/s"), "  "+strings.Repeat("/a", 30)
	for name, c := range map[string]struct {
		text func() string
		want string
	}{
		"empty keys":         {filled("", "? ? ? ? ? ? ? ? ? ? ? ?\n", ""), tooLarge},
		"empty keys, CR":     {filled("", "? ? ? ? ? ? ? ? ? ? ? ?\r", ""), tooLarge},
		"empty keys, UTF-16": {filled("\xff\xfe", "?\x00 \x00?\x00\r\x00", ""), tooLarge},
		"unknown fields":     {numbered("", 374_000, "k%d: 1", ""), tooLarge},
		"documents":          {filled("", "---\n", ""), tooLarge},
		"short brackets":     {filled("", "- {a,b,c,d}\n- [a: ,b: ,c: ]\n", ""), tooLarge},
		"a long bracket":     {filled("[", "a,", "]"), tooLarge},
		"no commas":          {filled("[", `""a`, "]"), tooLarge},
		"ends in a bracket":  {filled("[\n", "...\n", ""), tooLarge},
		"comments":           {filled(good+"trusted_proxies:\n", "- 10.0.0.1 # a\n", ""), tooLarge},
		"a tag directive":    {filled("%TAG !a! "+strings.Repeat("x", 1<<20)+"\n---\n", "- !a!b\n", ""), "%TAG"},
		"JSON values":        {filled("[", "0,", "0]"), tooLarge},
		"JSON exceptions": {
			numbered(json, 124_000, `{"exempt": true, "callers": "customer-of-long-standing-%d"},`, "{}]}"), "expected exempt"},
		"exceptions": {numbered(good+"exceptions:\n", 107_000, "- {callers: c-%d, exempt: true}", wrongHeaders), foundWrong},
		"sizes": {
			numbered(good+"exceptions:\n", 37_000, "- {callers: c%d, limits: {api: %d/s}}", wrongHeaders), foundWrong},
		"ends": {
			numbered(good+"exceptions:\n", 40_000, "- {callers: c%d, deny: on, until: Mar 1 2027 5:00 pm +01}", ""), tooLarge},
		"aliased sizes": {numbered(limits+lines(100, "  l%d: 1/s")+"exceptions:\n", 3000, "- {callers: c%d, limits: *all}", ""), tooLarge},
		"time zones":    {numbered(limits, 20_000, "  l%d: {rate: 1/day, time_zone: Europe/London}", ""), tooLarge},
		"long rates":    {numbered(limits, 500, "  l%d: "+strings.Repeat("0", 16000)+"1/s", ""), tooLarge},
		"long routes":   {numbered(good+"routes:\n", 8000, "  /%d"+strings.Repeat("/a", 480)+": api", ""), tooLarge},
		"like routes":   {numbered(good+"routes:\n"+lines(1000, deep+"/s%d/: api"), 9000, deep+"/%d: api", ""), tooLarge},
		"the most routes load": {
			numbered(good+"routes:\n"+lines(1000, "  /files/%d/: api"), 9000, "  GET /api/items%d/{id}: api", ""), "<nil>"},
		"a long list loads": {
			numbered(good+"exceptions: {exempt: true, callers: [\n", 100_000, "  customer-%d,", "]}"), "<nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), fileName)
			require.NoError(t, os.WriteFile(path, []byte(c.text()), 0o600))
			// The cap also counts what Go has reserved but not touched. That on time only ends a runaway.
			cmd := exec.Command("sh", "-c", `ulimit -d 307200 && ulimit -t 5 && exec "$0" "$1"`, program, path)
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%.500s", output)
			assert.Contains(t, string(output), c.want)
			var peakKiB int
			_, err = fmt.Sscan(string(output), &peakKiB)
			require.NoError(t, err)
			assert.Less(t, peakKiB, 200<<10)
			t.Logf("%d MiB, %v of CPU", peakKiB>>10, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		})
	}
}
