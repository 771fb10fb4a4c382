package report

// This file writes a report as one web page, which has no script and loads nothing.

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/internal/replay"
)

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	styleText string

	pageTemplate = template.Must(template.New("page").Parse(pageText))
)

type page struct {
	Style                template.CSS
	Policy, Logs, Period string
	Figures              []figure
	Notes                []string
	Plots                []plot
	Steps                []step
	Tables               []table
}

// plot is a chart with its axes.
type plot struct {
	*chart
	Title string
	Ticks []string
	Steps []step
}

// HTML writes r as a page.
func HTML(w io.Writer, r *replay.Report) error {
	t := &r.Timeline
	p := page{
		Style:  template.CSS(styleText),
		Policy: Printable(r.Policy), Logs: logsOf(r), Period: Period(r.From, r.To),
		Figures: figuresOf(r), Notes: Notes(r), Steps: stepsOf(t),
	}
	atOnce := make([]int64, len(t.Requests))
	for i := range atOnce {
		atOnce[i] = t.Requests[i] - t.Refused[i] - t.Waited[i]
	}
	admitted := layer{Class: "admitted", counts: atOnce}
	waited, refused := layer{Class: "waited", counts: t.Waited}, layer{Class: "refused", counts: t.Refused}
	per := " per " + Span(time.Duration(t.StepSeconds)*time.Second)
	p.Plots = []plot{{newChart(admitted, waited, refused), "Requests" + per, ticksOf(t), p.Steps}}
	if r.Refused+r.Waited > 0 {
		p.Plots = append(p.Plots, plot{newChart(waited, refused), "Refusals and waits" + per, ticksOf(t), p.Steps})
	}
	limits := limitsOf(r)
	limits.HasTrends = true
	for i, l := range r.Limits {
		if l.Refused > 0 {
			limits.Rows[i].Trend = newChart(layer{Class: "refused", counts: l.RefusedByStep})
		}
	}
	clients := clientsOf(r)
	for i := range clients.Rows { // On the page a remark has no heading.
		clients.Rows[i].Remark = "last held by " + clients.Rows[i].Remark
	}
	p.Tables = []table{limits, routesOf(r), clients}
	return pageTemplate.Execute(w, p)
}

func logsOf(r *replay.Report) string {
	const maxNamed = 3
	named := Printable(strings.Join(r.Logs[:min(len(r.Logs), maxNamed)], ", "))
	if more := len(r.Logs) - maxNamed; more > 0 {
		return fmt.Sprintf("%s and %d more", named, more)
	}
	return named
}
