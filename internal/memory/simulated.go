package memory

// This file is for a table whose clock runs far faster than real time.

// PutOffSweep keeps calls at the given time from sweeping. Sweeps are spaced by the table's clock, so
// on a simulated one nearly every call would make one. Expired keys still make room for new ones.
func (t *Table) PutOffSweep(now int64) { t.lastSweep.Store(now) }
