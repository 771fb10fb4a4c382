package ratelimit_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readManual(t *testing.T) map[string]string {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	manual := map[string]string{}
	for _, page := range append(pages, "README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		manual[page] = string(text)
	}
	return manual
}

func TestEverySnippetOfTheManualIsCompiled(t *testing.T) {
	if _, err := os.Stat("examples"); err != nil {
		t.Skip("a module's zip leaves out the examples, which hold some of the snippets")
	}
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var code strings.Builder
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && len(path) > 1 && path[0] == '.' {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		text, err := os.ReadFile(path)
		code.WriteString(squeeze(string(text)))
		return err
	}))
	snippets := 0
	for page, text := range readManual(t) {
		for _, match := range regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			if !strings.Contains(code.String(), squeeze(match[1])) {
				t.Errorf("%s has a snippet that is in no Go file:\n%s", page, match[1])
			}
		}
	}
	assert.Positive(t, snippets)
}

func TestEveryLinkOfTheManualLeadsToAFile(t *testing.T) {
	if _, err := os.Stat("examples"); err != nil {
		t.Skip("a module's zip leaves out the examples, which the manual links to")
	}
	for page, text := range readManual(t) {
		for _, match := range regexp.MustCompile(`\]\(([\w./-]+)(#[\w-]+)?\)`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), match[1]))
			assert.NoError(t, err, page)
		}
	}
}
