package admin

// This file holds the templates, and writes numbers, times and charts for them.

import (
	"embed"
	"fmt"
	"html/template"
	"strconv"
	"strings"
	"sync"
	"time"
)

//go:embed assets
var assets embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"number": number, "bytes": bytesText, "span": spanText, "moment": moment, "percent": percent, "chart": chartOf,
		"join":         func(names []string) string { return strings.Join(names, ", ") },
		"milliseconds": func(seconds float64) string { return fmt.Sprintf("%.1f ms", seconds*1000) },
		"list":         func(rows []clientRow, now time.Time) clientList { return clientList{rows, now} },
	}).ParseFS(assets, "assets/*.html"))
})

type clientList struct {
	Rows []clientRow
	Now  time.Time
}

// number puts commas between the thousands of n, which is not negative.
func number(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", number(n/1000), n%1000)
}

func bytesText(n int64) string {
	if n < 1<<20 {
		return fmt.Sprintf("%.0f KiB", float64(n)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
}

// spanText rounds the time between two moments to one unit.
func spanText(from, to time.Time) string {
	switch d := max(to.Sub(from), 0); {
	case d < 100*time.Second:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 100*time.Minute:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	default:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	}
}

func moment(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04:05 UTC") }

// percent returns the share of part in whole, up to 100, as the length of a bar.
func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f", min(100*float64(part)/float64(max(whole, 1)), 100))
}

// chart is stacked bars as SVG paths, in a box that is 10 wide for each minute and 100 high.
type chart struct {
	Admitted, Refused, WouldRefuse string
	// Peak is the requests of the busiest minute.
	Peak int64
}

func chartOf(minutes []minuteReport) (c chart) {
	for _, m := range minutes {
		c.Peak = max(c.Peak, m.Admitted+m.Refused+m.WouldRefuse)
	}
	const leastHeight = 2.0 // A single refusal must be seen.
	var paths [3]strings.Builder
	for i, m := range minutes {
		top := 100.0
		for layer, n := range [...]int64{m.Admitted, m.Refused, m.WouldRefuse} {
			if n > 0 {
				height := max((100-2*leastHeight)*float64(n)/float64(c.Peak), leastHeight)
				top -= height
				fmt.Fprintf(&paths[layer], "M%d %.1fh8v%.1fh-8z", 10*i+1, top, height)
			}
		}
	}
	c.Admitted, c.Refused, c.WouldRefuse = paths[0].String(), paths[1].String(), paths[2].String()
	return c
}
