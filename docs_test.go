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

// This file checks the manual's snippets and links.

// readManual returns the text of each page, by its path.
func readManual(t *testing.T) map[string]string {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	manual := map[string]string{}
	for _, page := range append(pages, "README.md", "CHANGELOG.md") {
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

// anchorsOf returns the anchors that GitHub gives to the headings of a page.
func anchorsOf(text string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(withoutCode(text), -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func withoutCode(text string) string {
	return regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
}

func TestEveryLinkOfTheManualLeadsToAFileAndHeading(t *testing.T) {
	if _, err := os.Stat("examples"); err != nil {
		t.Skip("a module's zip leaves out the examples, which the manual links to")
	}
	manual := readManual(t)
	for page, text := range manual {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(withoutCode(text), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, page) && anchor != "" {
				assert.Contains(t, anchorsOf(manual[target]), anchor, "%s links to a missing heading of %s", page, target)
			}
		}
	}
}

func TestTheReadmeLinksToEveryPage(t *testing.T) {
	manual := readManual(t)
	for page := range manual {
		if page != "README.md" && !strings.Contains(manual["README.md"], "("+filepath.ToSlash(page)+")") {
			t.Errorf("the README has no link to %s", page)
		}
	}
}
