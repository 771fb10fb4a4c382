package algo

// This file counts the part of a sliding log's debt that has no entries.
//
// An overrun is a run of whole quotas, each stamped a window after the one before, and then a rest.
// The log gets only the last quota and the rest, because those block the key for just as long.

import "github.com/ratelimit/ratelimit/internal/wide"

// Owed is Used for those who read the usage. For a sliding log it includes the quotas that have no entries,
// unless l is so large that the entries do not block the key.
func (l *Limit) Owed(s *State, now int64) int64 {
	rate := s.Rate // Used would raise it to the reader's quota.
	used := l.Used(s, now)
	if l.Kind != SlidingLog || used <= l.Quota {
		return used
	}
	return max(used, min(wide.Add(used, s.Log.omitted(s.At+s.Part, l.Window, rate)), MaxDebt))
}

// omitted returns the units of the quotas that logOverrun has left out, and that still count at stamp.
// They fill the windows before each entry that is the last quota of a run. Any other entry after stamp is a
// rest, one window after its quota. If that quota has joined an earlier rest, the entry has more than rate.
//
// A late overrun has its rest in the entry of its last quota. If that is one window after an earlier entry, the log
// is the same as one with a quota less of debt, and is read as that.
func (g *Log) omitted(stamp, window, rate int64) (units int64) {
	isBeforeRest := false
	for i := int(g.size) - 1; i >= 0 && g.entry(i).stamp > stamp; i-- {
		held, end, previous := g.entry(i).total-g.totalBefore(i), g.entry(i).stamp, stamp-window
		if i > 0 {
			previous = g.entry(i - 1).stamp
		}
		isLastQuota := end-previous != window || isBeforeRest && held <= rate
		if isLastQuota {
			units = wide.Add(units, wide.MulDiv(ceilDiv(end-max(previous, stamp), window), min(held, rate), 1))
		}
		isBeforeRest = !isLastQuota
	}
	return units
}
