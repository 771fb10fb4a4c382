// Package migrating_test checks docs/migrating.md. For each row of its tables it runs the other library
// beside this one, and shows that they agree, or differ as the row says.
package migrating_test

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file pairs the rows of the page with their checks.

// checks has a check for each row of a section. The key is the row's first cell, without its backticks.
type checks map[string]func(*testing.T)

// onFakeTime runs each of all in a bubble, whose clock starts at midnight.
func onFakeTime(all checks) checks {
	for row, check := range all {
		all[row] = func(t *testing.T) { synctest.Test(t, check) }
	}
	return all
}

func (c checks) and(more checks) checks {
	maps.Copy(c, more)
	return c
}

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// firstCells returns the first cell of each row of the tables in text.
func firstCells(text string) (cells []string) {
	isInBody := false
	for line := range strings.Lines(text) {
		if isInBody && strings.HasPrefix(line, "|") {
			cells = append(cells, strings.TrimSpace(strings.ReplaceAll(strings.Split(line, "|")[1], "`", "")))
		} else {
			isInBody = strings.HasPrefix(line, "|---")
		}
	}
	return cells
}

func TestEveryRow(t *testing.T) {
	libraries := map[string]checks{
		"go-chi/httprate": httprateRows, "golang.org/x/time/rate": rateRows, "didip/tollbooth": tollboothRows, "ulule/limiter": ululeRows,
	}
	sections := strings.Split(readFile(t, "../../docs/migrating.md"), "\n## ")[1:]
	require.Len(t, sections, len(libraries))
	for _, section := range sections {
		library, text, _ := strings.Cut(section, "\n")
		assert.ElementsMatch(t, firstCells(text), slices.Collect(maps.Keys(libraries[library])), library)
		for row, check := range libraries[library] {
			t.Run(library+"/"+row, check)
		}
	}
}

func TestThePageNamesTheVersionsThatRun(t *testing.T) {
	page := strings.ReplaceAll(readFile(t, "../../docs/migrating.md"), "`", "")
	for name, module := range map[string]string{
		"httprate": "go-chi/httprate", "x/time/rate": "golang.org/x/time", "tollbooth": "tollbooth/v8", "ulule/limiter": "ulule/limiter/v3",
	} {
		version := regexp.MustCompile(regexp.QuoteMeta(module) + ` (v\S+)`).FindStringSubmatch(readFile(t, "../go.mod"))
		require.NotNil(t, version, module)
		assert.Contains(t, page, name+" "+version[1])
	}
}
