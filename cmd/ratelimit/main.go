// Command ratelimit checks policy files, replays them on access logs, and suggests limits from access logs.
//
//	ratelimit check [flags] FILE
//	ratelimit replay -policy FILE [flags] LOG...
//	ratelimit suggest [flags] LOG...
//
// Each prints its flags with -h. The manual is docs/replay.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	_ "time/tzdata" // A policy's time zones must not depend on the machine that checks it.

	"github.com/ratelimit/ratelimit/internal/report"
)

const overview = `Ratelimit helps to choose rate limits from real traffic.

Usage:

	ratelimit check [flags] FILE                   validate a policy file
	ratelimit replay -policy FILE [flags] LOG...   show what a policy would have done
	ratelimit suggest [flags] LOG...               print a policy that fits the traffic

Run "ratelimit COMMAND -h" for a command's flags.
`

// The exit statuses other than success.
const (
	failed  = 1
	misused = 2
)

// console is the standard streams.
type console struct {
	in       io.Reader
	out, err io.Writer
	// These say that in and err are terminals.
	readsTerminal, showsProgress bool
}

func (c console) complain(command string, err error) {
	fmt.Fprintf(c.err, "ratelimit %s: %s\n", command, report.Printable(err.Error()))
}

// command declares its flags, and returns the function that runs it on the other arguments.
type command struct {
	usage   string
	declare func(*flag.FlagSet) func(c console, args []string) error
}

var commands = map[string]command{
	"check":   {checkUsage, declareCheck},
	"replay":  {replayUsage, declareReplay},
	"suggest": {suggestUsage, declareSuggest},
}

var helpWords = []string{"help", "-h", "-help", "--help"}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	os.Exit(run(console{os.Stdin, os.Stdout, os.Stderr, isTerminal(os.Stdin), isTerminal(os.Stderr)}, os.Args[1:]))
}

// isTerminal is also true for the null device, which does no harm.
func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

// run returns the exit status.
func run(c console, args []string) int {
	if len(args) == 0 {
		fmt.Fprint(c.err, overview)
		return misused
	}
	name := args[0]
	if slices.Contains(helpWords, name) {
		if len(args) > 1 && !slices.Contains(helpWords, args[1]) {
			return run(c, []string{args[1], "-h"})
		}
		fmt.Fprint(c.err, overview)
		return 0
	}
	cmd, ok := commands[name]
	if !ok {
		fmt.Fprintf(c.err, "ratelimit: unknown command %q\n\n%s", name, overview)
		return misused
	}
	err := cmd.run(c, args[1:])
	if err == nil {
		return 0
	}
	c.complain(name, err)
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(c.err, "Run \"ratelimit %s -h\" for usage.\n", name)
		return misused
	}
	return failed
}

func (cmd command) run(c console, args []string) error {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	do := cmd.declare(flags)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(c.err, "%s\nFlags:\n", cmd.usage)
		flags.SetOutput(c.err)
		flags.PrintDefaults()
		return nil
	case err != nil:
		return usageError{err}
	}
	for _, arg := range flags.Args() {
		if name, isFlag := strings.CutPrefix(arg, "-"); isFlag && name != "" && !slices.Contains(args, "--") {
			return usagef("%s comes after a file: flags go first", arg)
		}
	}
	return do(c, flags.Args())
}
