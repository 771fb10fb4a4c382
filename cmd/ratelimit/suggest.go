package main

// This file has the flags and the output of "ratelimit suggest".

import (
	"flag"
	"io"
	"time"

	"github.com/ratelimit/ratelimit/internal/algo"
	"github.com/ratelimit/ratelimit/internal/suggest"
)

const suggestUsage = `Usage: ratelimit suggest [flags] LOG...

Suggest prints a policy file whose limits would have refused about 1 client in
100. Its comments show the clients' peak use, the routes that need a limit of
their own, and what a replay of the proposal found.
` + logsUsage

func declareSuggest(flags *flag.FlagSet) func(console, []string) error {
	var config suggest.Config
	flags.DurationVar(&config.Short, "short", 10*time.Second, "the short `window`")
	flags.DurationVar(&config.Long, "long", time.Hour, "the long `window`")
	percent := flags.Float64("percent", 1, "the `percentage` of the clients that the limits may refuse")
	declareFormat(flags, &config.Format, &config.Reorder)
	return func(c console, paths []string) error {
		switch short, long := config.Short, config.Long; {
		case short <= 0 || long <= short || long > algo.MaxWindow || short%time.Second != 0 || long%time.Second != 0:
			return usagef("-short and -long are whole seconds up to 366 days, and -long is the longer")
		case !(*percent >= 0 && *percent <= 50): // It may be NaN.
			return usagef("-percent is from 0 to 50")
		}
		config.Share = *percent / 100
		var file string
		err := withLogs(c, paths, suggest.Passes, func(logs *logs) (err error) {
			file, err = suggest.Policy(logs.read, config)
			return err
		})
		if err == nil {
			_, err = io.WriteString(c.out, file)
		}
		return err
	}
}
