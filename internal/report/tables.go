package report

// This file turns a report into the figures, tables and notes that both the text and the page show.

import (
	"cmp"
	"fmt"

	"github.com/ratelimit/ratelimit/internal/replay"
)

// figure is a headline number.
type figure struct{ Label, Value, Detail string }

// table has a name and a remark in each row, and then numbers.
type table struct {
	Title, Subject, About string
	Columns               []string
	Rows                  []row
	HasTrends             bool
}

type row struct {
	Name, Remark string
	Cells        []string
	Trend        *chart // only on the page
}

func figuresOf(r *replay.Report) []figure {
	about := ""
	if r.IsEstimated {
		about = "about "
	}
	refused := Share(r.Refused, r.Requests) + " of requests"
	if r.Denied > 0 {
		refused += ", " + Count(r.Denied) + " by a denial"
	}
	waits := "no request was held back"
	if r.Waited > 0 {
		waits = fmt.Sprintf("%s on average, %s at most", Seconds(r.WaitSeconds/float64(r.Waited)), Seconds(r.MaxWaitSeconds))
	}
	return []figure{
		{"Requests", Count(r.Requests), fmt.Sprintf("lines skipped: %s, late: %s", Count(r.Skipped), Count(r.Late))},
		{"Refused", Count(r.Refused), refused},
		{"Waited", Count(r.Waited), waits},
		{"Clients ever refused", Share(r.ClientsRefused, r.Clients), about + Count(r.ClientsRefused) + " of " + Count(r.Clients)},
	}
}

// tallyColumns returns the headings of cellsOf. Waits are left out of a report that has none.
func tallyColumns(r *replay.Report) []string {
	columns := []string{"Requests", "Refused", "Share"}
	if r.Waited > 0 {
		columns = append(columns, "Waited", "Longest wait")
	}
	return columns
}

func cellsOf(r *replay.Report, t replay.Tally) []string {
	cells := []string{Count(t.Requests), Count(t.Refused), Share(t.Refused, t.Requests)}
	switch {
	case t.Waited > 0:
		return append(cells, Count(t.Waited), Seconds(t.MaxWaitSeconds))
	case r.Waited > 0:
		return append(cells, "0", "-")
	}
	return cells
}

func limitsOf(r *replay.Report) table {
	t := table{Title: "Limits", Subject: "Limit", About: "Terms", Columns: append(tallyColumns(r), "Clients refused")}
	for _, l := range r.Limits {
		remark, cells := l.Description, append(cellsOf(r, l.Tally), Count(l.ClientsRefused))
		switch {
		case !l.IsSimulated:
			remark += " (not simulated)"
			for i := range cells {
				cells[i] = "-"
			}
		case l.IsDryRun:
			remark += " (dry run: it would refuse these)"
		case l.RefusedInBan > 0:
			remark += fmt.Sprintf(" (%s refused in a ban)", Count(l.RefusedInBan))
		}
		t.Rows = append(t.Rows, row{Name: l.Name, Remark: remark, Cells: cells})
	}
	return t
}

// routesOf leaves out the routes without requests, of which a policy can have thousands.
func routesOf(r *replay.Report) table {
	t := table{Title: "Routes", Subject: "Route", Columns: tallyColumns(r)}
	for _, route := range r.Routes {
		name := Printable(route.Route)
		if name == "*" {
			name = "(default)"
		}
		if route.Requests > 0 {
			t.Rows = append(t.Rows, row{Name: name, Cells: cellsOf(r, route.Tally)})
		}
	}
	return t
}

func clientsOf(r *replay.Report) table {
	t := table{Title: "Most affected clients", Subject: "Client", About: "Last held by", Columns: tallyColumns(r)}
	for _, c := range r.TopClients {
		t.Rows = append(t.Rows, row{Name: Printable(c.Client), Remark: cmp.Or(c.Limit, "a denial"), Cells: cellsOf(r, c.Tally)})
	}
	return t
}

// Notes returns the report's notes, and one for each of the first lines that were skipped. They are printable.
func Notes(r *replay.Report) (notes []string) {
	for _, note := range r.Notes {
		notes = append(notes, Printable(note))
	}
	for _, skip := range r.FirstSkipped {
		notes = append(notes, fmt.Sprintf("Skipped %s:%d: %s.", Printable(skip.File), skip.Line, skip.Cause))
	}
	if more := r.Skipped - int64(len(r.FirstSkipped)); more > 0 {
		notes = append(notes, fmt.Sprintf("Skipped %s more.", Count(more)))
	}
	return notes
}
