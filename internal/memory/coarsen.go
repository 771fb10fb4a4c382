package memory

import (
	"math/bits"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file makes room in a full table by making long logs coarser, which loses no usage.

// longLogBytes is the least memory that a log must have to be made coarser.
const longLogBytes = 32 * algo.LogEntryBytes

// sizeClass numbers the sizes of long logs, which are powers of two, from 1. Other logs are class 0.
func sizeClass(bytes int64) int { return bits.Len64(uint64(bytes / longLogBytes)) }

// accountLog notes that the log of r now takes so many bytes.
func (g *segment) accountLog(r *record, bytes int64) {
	if class := sizeClass(int64(r.logBytes)); class > 0 {
		g.table.longLogs[class].Add(-1)
	}
	if class := sizeClass(bytes); class > 0 {
		g.table.longLogs[class].Add(1)
	}
	g.account(bytes - int64(r.logBytes))
	r.logBytes = int32(bytes)
}

// longestClass returns the class of the table's longest log.
func (t *Table) longestClass() int {
	class := len(t.longLogs) - 1
	for class > 0 && t.longLogs[class].Load() == 0 {
		class--
	}
	return class
}

// coarsenNext visits the next segment in turn, and halves its logs of the class until the table is
// within its bound.
func (t *Table) coarsenNext(class int) {
	g := t.lockNext(&t.cursor)
	defer g.mu.Unlock()
	// It frees a little more than it must, so that the next log to grow needs no visit.
	for i := 0; i < len(g.records) && t.bytes.Load() > t.maxBytes-t.maxBytes/64; i++ {
		if r := &g.records[i]; sizeClass(int64(r.logBytes)) >= class {
			r.log.Coarsen()
			g.accountLog(r, r.log.Bytes())
		}
	}
}
