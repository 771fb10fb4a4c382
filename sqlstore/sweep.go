package sqlstore

import (
	"context"
	"crypto/rand"
	"database/sql"
	"sync"
	"time"
)

// This file finds expired rows, by going round the table in the order of its ids. An index on the expiry
// would have to be written for every decision.

const (
	// rowsInSweep is how many rows one step looks at.
	rowsInSweep = 256
	// sweptForEachAdded rows are looked at for each new one, so the table cannot outgrow the sweep.
	sweptForEachAdded = 4
	// mostOwed bounds the backlog, so that a flood of new rows does not slow the calls for long after it.
	mostOwed = 4 * rowsInSweep
	// A store that is in use also takes a step this often.
	sweepEvery = time.Second
)

// sweeper is one process's position in the table.
type sweeper struct {
	mu        sync.Mutex
	after     id
	owed      int   // how many rows are due to be looked at
	now, last int64 // the database's latest time, and that of the last step
}

// newSweeper starts anywhere, so that processes which run only briefly cover the table together.
func newSweeper() *sweeper {
	s := new(sweeper)
	rand.Read(s.after[:])
	return s
}

// note records the time of a transaction, and how many rows it added.
func (s *sweeper) note(added int, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owed, s.now = min(s.owed+sweptForEachAdded*added, mostOwed), now
}

// next takes a step if one is due, and returns the rows that seem to have expired. The transaction checks
// that again once it has locked them.
func (s *sweeper) next(ctx context.Context, conn *sql.Conn, from dialect) (expired []id, _ error) {
	s.mu.Lock()
	after, now := s.after, s.now
	isDue := s.owed >= rowsInSweep || time.Duration((now-s.last)*micro).Abs() >= sweepEvery
	if isDue {
		s.owed, s.last = max(s.owed-rowsInSweep, 0), now
	}
	s.mu.Unlock()
	if !isDue {
		return nil, nil
	}

	rows, err := from.scan(ctx, conn, after, rowsInSweep)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if row.expires <= now {
			expired = append(expired, row.id)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.after = id{}
	if len(rows) == rowsInSweep {
		s.after = rows[len(rows)-1].id
	}
	if 2*len(expired) > len(rows) { // Much has expired, so the next batch goes on.
		s.owed = max(s.owed, rowsInSweep)
	}
	return expired, nil
}
