package soak

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// This file shows that the ledger can fail. It builds servers with a bug planted in the library, and expects
// the audit to name it.

// plant is a bug: a text in a file of internal/remote, and what replaces it.
type plant struct {
	name, file, text, bug string
	// shownBy is the fault that gives the bug its chance.
	shownBy func(*round)
	want    breach
}

var plants = []plant{
	{
		"a doubled write-back", "journal.go", "append(calls, s.writeBack(&op, u)...)",
		"append(append(calls, s.writeBack(&op, u)...), s.writeBack(&op, u)...)", crashStore, extraCharge,
	},
	{
		"a dropped write-back", "journal.go", "append(calls, s.writeBack(&op, u)...)",
		"append(calls, s.writeBack(&op, u)...)[:0]", crashStore, lostCharge,
	},
	{
		"admission without the store when it is busy", "lane.go", "\tisAlone := ",
		"\tif len(l.waiting) > 0 {\ngo l.fail(l.waiting[0], s.Unavailable)\n}\nisAlone := ", noFault, needlessLocal,
	},
	{
		"an outage that forgets the last known state", "known.go", "s.Mode == FallBack && tellsState",
		"false && tellsState", crashStore, tooManyAlone,
	},
	{
		"prepaid units that are used and given back too", "prepaid.go", "refund := charged - g.used",
		"refund := charged - g.used/2", noFault, lostCharge,
	},
}

func TestTheLedgerFindsPlantedBugs(t *testing.T) {
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			path := must(filepath.Abs(filepath.Join("../../internal/remote", p.file)))
			source := string(must(os.ReadFile(path)))
			require.Equal(t, 1, strings.Count(source, p.text), "%s no longer has the text to replace", p.file)
			if *soakFor == 0 {
				t.Skip("it builds a server, so it runs only with -soak")
			}
			f := startFleet(t, startRedis(t), buildWith(t, path, strings.Replace(source, p.text, p.bug, 1)))
			for range 2 * len(billed) {
				found := f.runRound(fault{cause: p.shownBy}, strain{})
				if i := slices.IndexFunc(found, func(f finding) bool { return f.kind == p.want }); i >= 0 {
					t.Logf("round %d: %s: %s", f.rounds, p.want, found[i].detail)
					return
				}
			}
			t.Errorf("the audit never found that %s", p.want)
		})
	}
}

// buildWith returns this package's test binary, built as if the file at path held source.
func buildWith(t *testing.T, path, source string) string {
	dir := t.TempDir()
	changed, overlay, program := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "server.exe")
	require.NoError(t, os.WriteFile(changed, []byte(source), 0o600))
	require.NoError(t, os.WriteFile(overlay, must(json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})), 0o600))
	output, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return program
}
