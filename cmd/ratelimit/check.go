package main

// This file has the flags and the output of "ratelimit check".

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/check"
	"github.com/ratelimit/ratelimit/internal/outline"
	"github.com/ratelimit/ratelimit/internal/report"
)

const checkUsage = `Usage: ratelimit check [flags] FILE...

Check validates policy files without the application's key functions. It also
warns of what is legal but probably a mistake, such as a cost above its
limit. It exits with 1 if a file is not valid.
`

type checker struct {
	isStrict bool
	keys     []string // nil if any key will do
}

func declareCheck(flags *flag.FlagSet) func(console, []string) error {
	var k checker
	flags.BoolVar(&k.isStrict, "strict", false, "exit with 1 on warnings too")
	flags.Func("keys", "the `names` in the application's Config.Keys, with commas between; any other key is then an error", func(list string) error {
		k.keys = strings.Split(list, ",")
		return nil
	})
	return func(c console, paths []string) error {
		if len(paths) == 0 {
			return usagef("expected a policy file")
		}
		if len(paths) == 1 {
			return k.check(c, paths[0])
		}
		failures := 0
		for _, path := range paths {
			if err := k.check(c, path); err != nil {
				c.complain("check", err)
				failures++
			}
		}
		if failures > 0 {
			return fmt.Errorf("%d of %d files failed", failures, len(paths))
		}
		return nil
	}
}

func (k *checker) check(c console, path string) error {
	result, err := check.File(path, time.Now())
	if err != nil {
		return err
	}
	for _, l := range result.Limits {
		for _, key := range l.Keys {
			if k.keys != nil && !outline.IsBuiltIn(key) && outline.Index(k.keys, key) < 0 {
				return fmt.Errorf("%s:%d: key %q is not among those in -keys", path, l.Sizes[0].Line, key)
			}
		}
	}
	for _, w := range result.Warnings {
		fmt.Fprintln(c.out, report.Printable(fmt.Sprintf("%s:%d: warning: %s", path, w.Line, w.Text)))
	}
	if k.isStrict && len(result.Warnings) > 0 {
		return errors.New(path + " has warnings, and -strict is set")
	}
	verdict := path + " is valid."
	if keys := result.Keys(); len(keys) > 0 {
		verdict += " It needs these in the application's Config.Keys: " + strings.Join(keys, ", ")
	}
	_, err = fmt.Fprintln(c.out, report.Printable(verdict))
	return err
}
