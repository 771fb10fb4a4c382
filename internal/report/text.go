package report

// This file writes a report as text, and as JSON.

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/internal/replay"
)

// Text writes r for a terminal.
func Text(w io.Writer, r *replay.Report) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "%s on %s\n\n", Printable(r.Policy), Period(r.From, r.To))
	var figures [][]string
	for _, f := range figuresOf(r) {
		figures = append(figures, []string{f.Label, f.Value, f.Detail})
	}
	writeLines(out, Align(figures, true))
	for _, t := range []table{limitsOf(r), routesOf(r), clientsOf(r)} {
		if len(t.Rows) == 0 {
			continue
		}
		rows := [][]string{slices.Concat([]string{t.Subject}, t.Columns, []string{t.About})}
		for _, row := range t.Rows {
			rows = append(rows, slices.Concat([]string{row.Name}, row.Cells, []string{row.Remark}))
		}
		fmt.Fprintln(out)
		writeLines(out, Align(rows, true))
	}
	if notes := Notes(r); len(notes) > 0 {
		fmt.Fprintln(out, "\nNotes")
		for _, note := range notes {
			fmt.Fprintln(out, "-", strings.Join(Wrap(note), "\n  "))
		}
	}
	return out.Flush()
}

func writeLines(w io.Writer, lines []string) { fmt.Fprintln(w, strings.Join(lines, "\n")) }

// Align returns the lines of a table whose first column is text, and whose others are numbers. With
// endsInText, the last is text too.
func Align(rows [][]string, endsInText bool) (lines []string) {
	widths := make([]int, len(rows[0]))
	for _, cells := range rows {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, cells := range rows {
		line := fmt.Sprintf("%-*s", widths[0], cells[0])
		for i := 1; i < len(cells); i++ {
			if endsInText && i == len(cells)-1 {
				line += "  " + cells[i]
			} else {
				line += fmt.Sprintf("  %*s", widths[i], cells[i])
			}
		}
		lines = append(lines, strings.TrimRight(line, " "))
	}
	return lines
}

// Wrap breaks a paragraph into lines that fit a terminal.
func Wrap(text string) (lines []string) {
	const width = 96
	for _, word := range strings.Fields(text) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// JSON writes r for programs. The output may go to a terminal, so it escapes every unprintable character.
func JSON(w io.Writer, r *replay.Report) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w)
	for _, c := range string(text) + "\n" {
		if c == '\n' || strconv.IsPrint(c) {
			fmt.Fprintf(out, "%c", c)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	return out.Flush()
}
