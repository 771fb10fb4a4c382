package accesslog

// This file reads the lines of one log, and counts those that it skips.

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes = 256 << 10
	// maxExamples is how many skipped lines are named.
	maxExamples = 5
	// entryBytes is about what an entry takes beside its line.
	entryBytes = 256
)

// Source is a log, plain or gzipped.
type Source struct {
	Name string
	io.Reader
}

// Skip is a line that could not be read.
type Skip struct {
	File  string `json:"file"`
	Line  int64  `json:"line"`
	Cause string `json:"cause"`
}

// Summary counts the lines that were skipped, or too far out of order.
type Summary struct {
	Skipped      int64  `json:"skipped"`
	FirstSkipped []Skip `json:"first_skipped"`
	Late         int64  `json:"late"`
}

func (s *Summary) add(other Summary) {
	s.Skipped += other.Skipped
	s.Late += other.Late
	s.FirstSkipped = append(s.FirstSkipped, other.FirstSkipped...)
	s.FirstSkipped = s.FirstSkipped[:min(len(s.FirstSkipped), maxExamples)]
}

// parser reads the lines of one log. Each line may be in any format.
type parser struct {
	format  *Format
	times   timeReader
	columns columns
}

// parse reads a line that is not empty and has no space around it.
func (p *parser) parse(line string) (*Entry, error) {
	e := &Entry{size: entryBytes + len(line)}
	if line[0] == '{' {
		return e, p.parseJSON(line, e)
	}
	return e, p.parseCombined(line, e)
}

var gzipMagic = []byte{0x1f, 0x8b}

// decode returns the text of a log in UTF-8.
func decode(log io.Reader) (text io.Reader, err error) {
	buffered := bufio.NewReaderSize(log, 64<<10)
	start, err := buffered.Peek(len(gzipMagic))
	switch {
	case bytes.Equal(start, gzipMagic):
		text, err = gzip.NewReader(buffered)
	case err == nil || errors.Is(err, io.EOF):
		text, err = buffered, nil
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), err
}

// scan calls use with each entry of source in the order of the lines, until use returns false.
func scan(source Source, format *Format, summary *Summary, use func(*Entry) bool) error {
	text, err := decode(source)
	if err != nil {
		return fmt.Errorf("%s: %w", source.Name, err)
	}
	lines, p, hasEntry := bufio.NewReaderSize(text, maxLineBytes), parser{format: format}, false
	for number := int64(1); err == nil; number++ {
		var line []byte
		line, err = lines.ReadSlice('\n')
		isTooLong := errors.Is(err, bufio.ErrBufferFull)
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = lines.ReadSlice('\n')
		}
		e, cause := (*Entry)(nil), errTooLong
		if !isTooLong {
			// A log that was truncated in place while a server wrote to it starts with NULs.
			trimmed := strings.TrimSpace(strings.TrimLeft(string(line), "\x00"))
			if trimmed == "" {
				continue
			}
			e, cause = p.parse(trimmed)
		}
		if cause != nil {
			summary.add(Summary{Skipped: 1, FirstSkipped: []Skip{{source.Name, number, cause.Error()}}})
			continue
		}
		hasEntry = true
		wantsMore := use(e)
		if !wantsMore {
			return nil
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", source.Name, err)
	}
	if !hasEntry && summary.Skipped > 0 { // A log with no line at all may just have been rotated.
		first := summary.FirstSkipped[0]
		return fmt.Errorf("%s has no readable line (line %d: %s). %s", source.Name, first.Line, first.Cause, expectedFormats)
	}
	return nil
}

const expectedFormats = "Expected the common or combined log format, or JSON lines from Caddy, nginx, Traefik or log/slog, plain or gzipped"

// allEmpty is the error for logs that have no line between them.
func allEmpty(sources []Source) error {
	if len(sources) == 1 {
		return fmt.Errorf("%s is empty. %s", sources[0].Name, expectedFormats)
	}
	return fmt.Errorf("all %d logs are empty. %s", len(sources), expectedFormats)
}
