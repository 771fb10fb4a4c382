package main

// This file opens the logs, and lets a command read them more than once.

import (
	"io"
	"os"
	"slices"

	"github.com/ratelimit/ratelimit/internal/accesslog"
)

// logs are the open logs of one command.
type logs struct {
	inputs   []input
	progress progress
	cleanUps []func()
}

// input is a log that is either a file of a known size, or a stream that can be read once.
type input struct {
	name   string
	info   os.FileInfo // nil for standard input
	file   io.ReaderAt
	size   int64 // when it was opened, so that every pass reads the same of a log that is growing
	stream io.Reader
}

// withLogs opens the logs at paths, and calls use, which may read them the given number of times.
func withLogs(c console, paths []string, passes int, use func(*logs) error) error {
	if len(paths) == 0 {
		if c.readsTerminal {
			return usagef("expected a log, as a file or on standard input")
		}
		paths = []string{"-"}
	}
	l := new(logs)
	defer func() {
		for _, cleanUp := range l.cleanUps {
			cleanUp()
		}
	}()
	if c.showsProgress {
		defer l.progress.show(c.err)()
	}
	for _, path := range paths {
		in, err := l.open(c, path)
		switch {
		case err != nil:
		case slices.ContainsFunc(l.inputs, in.isSame):
			err = usagef("%s is given twice", path)
		case in.stream != nil && passes > 1:
			in, err = l.copyToFile(in)
		}
		if err != nil {
			return err
		}
		l.inputs = append(l.inputs, in)
	}
	if !slices.ContainsFunc(l.inputs, func(in input) bool { return in.stream != nil }) {
		l.progress.done.Store(0)
		for _, in := range l.inputs {
			l.progress.total.Add(in.size * int64(passes))
		}
	}
	return use(l)
}

// isSame also finds one file under two names, such as a dated log and a link to it.
func (in input) isSame(other input) bool {
	return in.name == other.name || os.SameFile(in.info, other.info)
}

func (l *logs) open(c console, path string) (input, error) {
	if path == "-" {
		return input{name: "standard input", stream: c.in}, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return input{}, err
	}
	l.cleanUps = append(l.cleanUps, func() { f.Close() })
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return input{name: path, info: info, stream: f}, err
	}
	return input{name: path, info: info, file: f, size: info.Size()}, nil
}

// copyToFile copies a stream into a temporary file that only this user can read.
func (l *logs) copyToFile(in input) (input, error) {
	f, err := os.CreateTemp("", "ratelimit-")
	if err != nil {
		return input{}, err
	}
	// Where an open file can be removed, that leaves nothing behind even if the command is killed.
	isRemoved := os.Remove(f.Name()) == nil
	l.cleanUps = append(l.cleanUps, func() {
		f.Close()
		if !isRemoved {
			os.Remove(f.Name())
		}
	})
	size, err := io.Copy(f, l.progress.watch(in.stream))
	return input{name: in.name, info: in.info, file: f, size: size}, err
}

// read calls use with the logs, from their start.
func (l *logs) read(use func([]accesslog.Source) error) error {
	sources := make([]accesslog.Source, len(l.inputs))
	for i, in := range l.inputs {
		content := in.stream
		if content == nil {
			content = io.NewSectionReader(in.file, 0, in.size)
		}
		sources[i] = accesslog.Source{Name: in.name, Reader: l.progress.watch(content)}
	}
	return use(sources)
}
