package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	twoAnHour = "version: 1\nlimits: {api: 2/hour}\ndefault: api\n"
	request   = `192.0.2.1 - - [02/Mar/2026:12:00:00 +0000] "GET /items HTTP/1.1" 200 5` + "\n"
)

type result struct {
	status   int
	out, err string
}

// inDirectory moves the test to a directory with the given files.
func inDirectory(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func ratelimit(commandLine, input string) result {
	var out, err strings.Builder
	status := run(console{in: strings.NewReader(input), out: &out, err: &err}, strings.Fields(commandLine))
	return result{status, out.String(), err.String()}
}

func Example_replay() {
	log := strings.Repeat(`192.0.2.1 - - [02/Mar/2026:12:00:00 +0000] "POST /login HTTP/1.1" 401 5`+"\n", 4) +
		`192.0.2.2 - - [02/Mar/2026:12:00:05 +0000] "GET / HTTP/1.1" 200 5` + "\n" +
		`192.0.2.3 - - [02/Mar/2026:12:00:06 +0000] "-" 400 0` + "\n"
	run(console{in: strings.NewReader(log), out: os.Stdout}, []string{"replay", "-policy", "testdata/policy.yaml"})
	// Output:
	// testdata/policy.yaml on 2026-03-02 12:00:00 to 2026-03-02 12:00:05 UTC
	//
	// Requests                  5  lines skipped: 1, late: 0
	// Refused                   1  20.0% of requests
	// Waited                    0  no request was held back
	// Clients ever refused  50.0%  1 of 2
	//
	// Limit  Requests  Refused  Share  Clients refused  Terms
	// api           5        0     0%                0  60 per minute
	// login         4        1  25.0%                1  3 per hour, failures only
	//
	// Route        Requests  Refused  Share
	// POST /login         4        1  25.0%
	// (default)           1        0     0%
	//
	// Client     Requests  Refused  Share  Last held by
	// 192.0.2.1         4        1  25.0%  login
	//
	// Notes
	// - Skipped standard input:6: it holds no HTTP request.
}

func TestExitStatusesAndMessages(t *testing.T) {
	inDirectory(t, map[string]string{
		"p": twoAnHour, "log": request, "csv": "a,b\n",
		"bad":    "version: 1\nlimits: {api: 2/M}\ndefault: api\n",
		"costly": "version: 1\nlimits: {api: {rate: 2/hour, key: account}}\ndefault: {limit: api, cost: 3}\n",
	})
	for commandLine, want := range map[string]result{
		"":                                    {2, "", "Usage:"},
		"-h":                                  {0, "", "ratelimit suggest"},
		"help replay":                         {0, "", "-policy file"},
		"help help":                           {0, "", "ratelimit suggest"},
		"-h -h":                               {0, "", "ratelimit suggest"},
		"replay -policy p log ./log":          {2, "", "./log is given twice"},
		"replay -policy p - -":                {2, "", "given twice"},
		"check bad p":                         {1, "p is valid.", "bad:2: expected a rate"},
		"suggest -h":                          {0, "", "-short window"},
		"chekc":                               {2, "", `unknown command "chekc"`},
		"check":                               {2, "", "expected a policy file"},
		"check p":                             {0, "p is valid.\n", ""},
		"check p bad":                         {1, "p is valid.", "bad:2: expected a rate"},
		"check none":                          {1, "", "open none"},
		"check costly":                        {0, "costly:3: warning: the default route costs 3", ""},
		"check -strict costly":                {1, "warning", "-strict"},
		"check -keys Account costly":          {0, "Config.Keys: account", ""},
		"check -keys acount costly":           {1, "", `costly:2: key "account" is not among`},
		"replay log":                          {2, "", "expected -policy"},
		"replay -polciy p":                    {2, "", "not defined: -polciy"},
		"replay -policy p log -json":          {2, "", "flags go first"},
		"replay -policy p log log":            {2, "", "given twice"},
		"replay -policy p -stamp middle":      {2, "", "expected start or end"},
		"replay -policy p -duration-unit h":   {2, "", "expected s, ms"},
		"replay -policy p -reorder -1s":       {2, "", "expected a duration"},
		"replay -policy p -key account":       {2, "", "expected name=field"},
		"replay -policy p -html log csv":      {2, "", "would overwrite log"},
		"replay -policy p -html - -json":      {2, "", "both"},
		"replay -policy p -html - log":        {0, "<!doctype html>", ""},
		"replay -policy p -html no/r log":     {1, "Requests", "open no/r"},
		"replay -policy costly -key a=1 log":  {1, "", `named "a": it has [account]`},
		"replay -policy bad log":              {1, "", "bad:2:"},
		"replay -policy p none":               {1, "", "open none"},
		"replay -policy p log csv":            {1, "", "csv has no readable line"},
		"suggest csv":                         {1, "", "Expected the common or combined log format"},
		"suggest -short 1h log":               {2, "", "-long is the longer"},
		"suggest -percent NaN log":            {2, "", "-percent"},
		"suggest -forwarded 10 -short 1s log": {0, "trusted_hops: 1", ""},
	} {
		got := ratelimit(commandLine, "")
		assert.Equal(t, want.status, got.status, commandLine)
		assert.Contains(t, got.out, want.out, commandLine)
		assert.Contains(t, got.err, want.err, commandLine)
		assert.Equal(t, []bool{want.out == "", want.err == ""}, []bool{got.out == "", got.err == ""}, commandLine)
	}
}

func TestReplaysFilesAndStandardInputAsJSON(t *testing.T) {
	inDirectory(t, map[string]string{"p": twoAnHour, "log": request + "junk\n"})
	var got struct{ Requests, Refused, Skipped int }
	require.NoError(t, json.Unmarshal([]byte(ratelimit("replay -policy p -json -html r.html log -", strings.Repeat(request, 3)).out), &got))
	assert.Equal(t, []int{4, 2, 1}, []int{got.Requests, got.Refused, got.Skipped})
	assert.FileExists(t, "r.html")
}

func TestASuggestionIsValidAndLeavesNoFileBehind(t *testing.T) {
	inDirectory(t, nil)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	suggested := ratelimit("suggest", strings.Repeat(request, 3))
	assert.Contains(t, suggested.out, "burst: {rate: 3 per 10 seconds")
	require.NoError(t, os.WriteFile("p", []byte(suggested.out), 0o600))
	assert.Equal(t, result{0, "p is valid.\n", ""}, ratelimit("check -strict p", ""))
	left, err := os.ReadDir(temporary)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestTheCopyOfAPipeIsPrivateAndHasNoName(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot remove an open file.")
	}
	require.NoError(t, withLogs(console{in: strings.NewReader(request)}, nil, 2, func(l *logs) error {
		copied := l.inputs[0].file.(*os.File)
		assert.NoFileExists(t, copied.Name())
		info, err := copied.Stat()
		require.NoError(t, err)
		assert.Zero(t, info.Mode().Perm()&0o077)
		return nil
	}))
}

func TestNoOutputHasASecretOrActiveText(t *testing.T) {
	const active = "<script>\x1b[2J\u009b\u202e\nversion: 2"
	var log strings.Builder
	for i := range 30 {
		for _, caller := range []string{"SECRET", active} {
			line, err := json.Marshal(map[string]any{
				"ts": 1772452800, "ip": fmt.Sprint("192.0.2.", i), "method": "POST", "status": 401, "key": caller,
				"url": "https://u:SECRET@example.com/login?password=SECRET", "location": "/?t=SECRET",
			})
			require.NoError(t, err)
			fmt.Fprintf(&log, "%s\n", line)
		}
		fmt.Fprintf(&log, "192.0.2.%d - SECRET [02/Mar/2026:12:00:00 +0000] \"POST /x/<b>%%0A/a1b2SECRET?SECRET HTTP/1.1\" 401 5 \"SECRET\" \"SECRET\"\n", i)
	}
	log.WriteString("SECRET " + active + "\n" + strings.Replace(request, "/items", "/SECRET%zz", 1))
	inDirectory(t, map[string]string{"p": twoAnHour, "log": log.String()})

	assertInert := func(commandLine string, got result) {
		assert.NotRegexp(t, "<script>|<b>|\x1b|\u009b|\u202e|\nversion: 2", strings.ReplaceAll(got.out+got.err, `caller <script>\x1b`, ""), commandLine)
	}
	for _, command := range []string{"replay -policy p", "replay -policy p -json", "replay -policy p -html -", "suggest"} {
		for _, flags := range []string{"", " -caller key", " -caller user", " -caller user -forwarded agent"} {
			got := ratelimit(command+flags+" log", "")
			require.Zero(t, got.status, got.err)
			assert.NotContains(t, got.out, "SECRET", command+flags)
			assertInert(command+flags, got)
		}
		if command != "suggest" {
			got := ratelimit(command+" -caller key -show-callers log", "")
			assert.Contains(t, got.out, "version: 2")
			assertInert(command, got)
		}
	}
	// This is the start of the SHA-256 of SECRET.
	assert.Contains(t, ratelimit("replay -policy p -caller key log", "").out, "caller #0917b13a")
	assertInert("a file's name", ratelimit("replay -policy p \x1b[2J", ""))
}

func TestOnlyALongRunOnATerminalShowsProgress(t *testing.T) {
	inDirectory(t, map[string]string{"p": twoAnHour})
	shown := func(isTerminal bool, takes time.Duration) string {
		var terminal strings.Builder
		synctest.Test(t, func(t *testing.T) {
			in, log := io.Pipe()
			go func() {
				_, _ = io.WriteString(log, request)
				time.Sleep(takes)
				log.Close()
			}()
			assert.Zero(t, run(console{in: in, out: io.Discard, err: &terminal, showsProgress: isTerminal}, []string{"replay", "-policy", "p"}))
		})
		return terminal.String()
	}
	assert.Regexp(t, `^(\rReading: 0 MB +){2}\r +\r$`, shown(true, 1200*time.Millisecond))
	assert.Empty(t, shown(true, 100*time.Millisecond))
	assert.Empty(t, shown(false, time.Minute))
}
