package track

// This file lists the bans that requests have met. A store cannot list them, as it holds only hashes of keys.

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/internal/engine"
)

// MaxBans is how many bans are remembered.
const MaxBans = 1024

// Ban is a ban as it was last seen. It may have been lifted since.
type Ban struct {
	Sighting
	Until, LastSeen time.Time
}

type banID struct {
	count engine.CountID
	key   uint64 // a hash of the whole key, since a client can have two under one limit
}

type banList struct {
	bans map[banID]*Ban
	// lostUntil is the latest end of a ban that was dropped for lack of room.
	lostUntil int64
}

func (l *banList) expire(now int64) {
	maps.DeleteFunc(l.bans, func(_ banID, b *Ban) bool { return b.Until.UnixNano() <= now })
}

// makeRoom drops the ban that ends first among a few. Looking at all would slow a flood of bans.
func (l *banList) makeRoom() {
	const choices = 8
	var first banID
	ends, seen := int64(math.MaxInt64), 0
	for id, b := range l.bans {
		if b.Until.UnixNano() < ends {
			first, ends = id, b.Until.UnixNano()
		}
		seen++
		if seen == choices {
			break
		}
	}
	delete(l.bans, first)
	l.lostUntil = max(l.lostUntil, ends)
}

// AddBan records a ban that had so much time left at the time at, by its limit's clock.
func (t *Tracker) AddBan(sighting *Sighting, at int64, left time.Duration) {
	id := banID{sighting.Count.Identity(), t.Hash(sighting.Key)}
	now := time.Unix(0, t.lockAt(at)).UTC()
	defer t.mu.Unlock()
	l := &t.bans
	b := l.bans[id]
	if b == nil {
		if l.bans == nil {
			l.bans = make(map[banID]*Ban)
		} else if len(l.bans) == MaxBans {
			l.makeRoom()
		}
		b = &Ban{Sighting: sighting.kept()}
		l.bans[id] = b
	}
	b.Limit, b.Until, b.LastSeen = sighting.Limit, now.Add(left), now
}

// ForgetBan drops a ban that has turned out to be over.
func (t *Tracker) ForgetBan(ban Sighting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.bans.bans, banID{ban.Count.Identity(), t.Hash(ban.Key)})
}

// Bans returns the bans that have not ended, the most recently seen first. It also reports whether others
// were dropped for lack of room.
func (t *Tracker) Bans() (bans []Ban, hasLost bool) {
	now := t.lock()
	t.bans.expire(now)
	for _, b := range t.bans.bans {
		bans = append(bans, *b)
	}
	hasLost = t.bans.lostUntil > now
	t.mu.Unlock()
	slices.SortFunc(bans, func(a, b Ban) int { return cmp.Or(b.LastSeen.Compare(a.LastSeen), cmp.Compare(a.Client, b.Client)) })
	return bans, hasLost
}
