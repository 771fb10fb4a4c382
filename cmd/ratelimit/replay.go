package main

// This file has the flags and the output of "ratelimit replay".

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"

	"github.com/ratelimit/ratelimit/internal/accesslog"
	"github.com/ratelimit/ratelimit/internal/replay"
	"github.com/ratelimit/ratelimit/internal/report"
)

const replayUsage = `Usage: ratelimit replay -policy FILE [flags] LOG...

Replay runs a policy on the requests in access logs, at the logs' own times.
It reports the refusals and waits of each limit and route, the clients most
affected, and what it could not simulate.
` + logsUsage

type replayer struct {
	replay.Config
	asJSON bool
	page   string // the path of the HTML, or - for standard output
}

func declareReplay(flags *flag.FlagSet) func(console, []string) error {
	r := new(replayer)
	flags.StringVar(&r.Policy, "policy", "", "the policy `file` (required)")
	flags.BoolVar(&r.asJSON, "json", false, "print JSON instead of tables")
	flags.StringVar(&r.page, "html", "", "also write a web page with charts to this `file`; - prints only that")
	flags.IntVar(&r.Top, "top", 10, "the `number` of most affected clients to list")
	flags.BoolVar(&r.ShowCallers, "show-callers", false, "show callers as logged, and not as fingerprints; do not use it if they are API keys")
	flags.BoolVar(&r.RanPolicy, "ran-policy", false, "the server ran this policy, so the log's durations include its waits")
	flags.StringVar(&r.Format.Plan, "plan", "", "the `field` with the caller's plan")
	flags.Func("key", "the field with one of the application's keys, as `name=field`; may be repeated", func(pair string) error {
		name, field, _ := strings.Cut(pair, "=")
		if name == "" || field == "" {
			return errors.New("expected name=field")
		}
		r.KeyNames, r.Format.Keys = append(r.KeyNames, name), append(r.Format.Keys, field)
		return nil
	})
	declareFormat(flags, &r.Format, &r.Reorder)
	return r.run
}

func (r *replayer) run(c console, paths []string) error {
	switch {
	case r.Policy == "":
		return usagef("expected -policy FILE")
	case r.Top < 0:
		return usagef("-top cannot be negative")
	case r.page == "-" && r.asJSON:
		return usagef("-json and -html - would both go to standard output")
	case isExistingNonHTML(r.page):
		return usagef("-html would overwrite %s, whose name does not end in .html", r.page)
	}
	var result *replay.Report
	err := withLogs(c, paths, 1, func(logs *logs) error {
		return logs.read(func(sources []accesslog.Source) (err error) {
			result, err = replay.Run(sources, r.Config)
			return err
		})
	})
	if err != nil {
		return err
	}
	if r.page == "-" {
		return report.HTML(c.out, result)
	}
	write := report.Text
	if r.asJSON {
		write = report.JSON
	}
	if err := write(c.out, result); err != nil || r.page == "" {
		return err
	}
	var page bytes.Buffer
	if err := report.HTML(&page, result); err != nil {
		return err
	}
	return os.WriteFile(r.page, page.Bytes(), 0o666)
}

// isExistingNonHTML protects a log from "-html access.log access.log.1", where the page's name was forgotten.
func isExistingNonHTML(path string) bool {
	info, err := os.Stat(path)
	extension := strings.ToLower(filepath.Ext(path))
	return err == nil && info.Mode().IsRegular() && info.Size() > 0 && extension != ".html" && extension != ".htm"
}
