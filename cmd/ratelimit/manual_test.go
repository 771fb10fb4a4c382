package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachWholePolicyFileInTheManualLoads(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	files := map[string]string{}
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, block := range regexp.MustCompile("(?s)```yaml\r?\n(version: 1.*?)```").FindAllSubmatch(text, -1) {
			files[string(block[1])] = page
		}
	}
	require.NotEmpty(t, files)
	for file, page := range files {
		inDirectory(t, map[string]string{"policy.yaml": file})
		checked := ratelimit("check policy.yaml", "")
		assert.Zero(t, checked.status, "%s: %s", page, checked.err)
	}
}
