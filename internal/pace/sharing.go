package pace

// This file finds the fields that only look like credentials, such as a job's number or a rotating cookie.
//
// Each value of a field starts with a limit of its own. Once a trial has shown that different values
// draw on one quota, they are pooled: their requests get the group that the field's name alone would give.
// A wrong guess must cost little. So a value that is in use joins the pool only if its own answer fits,
// and a pool holds a request only briefly until a later window has confirmed the guess.

import (
	"slices"
	"time"
)

// Field is a header, cookie or parameter of a request that may be a credential. It holds only hashes.
type Field struct {
	name, value uint64

	varies      bool // The host has been sent other values under this name.
	isNew       bool // No earlier request had this value.
	wasAnswered bool // An earlier attempt of this request got an answer.
	isShared    bool // The name has a verdict in force.
	isPooled    bool
	isGuess     bool // It is pooled, but that is not confirmed.
}

// fieldName is what is known of the fields with one name on one host.
type fieldName struct {
	firstValue uint64
	varies     bool
	verdict
}

// guess says that a quota is shared. Tenants that are spent, or sorted by what they have left, look like
// that for a while. So it is confirmed only by a count that fits after the quotas that suggested it have been reset.
type guess struct {
	since   instant // the start of the verdict that it is part of
	resetAt instant // is 0 once the guess is confirmed
}

func guessFrom(since instant, s *sighting) guess {
	return guess{since, s.answeredAt + max(s.reset, briefWait)}
}

func (g guess) isConfirmed() bool { return g.resetAt == 0 }

// after returns the guess as it stands after a count that fits.
func (g guess) after(s *sighting) guess {
	if s.sentAt >= g.resetAt {
		g.resetAt = 0
	}
	return g
}

// verdict says that values of a field share a quota. The zero value says nothing.
type verdict struct {
	guess
	until instant
	// coversNew is set if values shared the quota from their first request, so that the next new one will too.
	coversNew bool
}

const (
	// A verdict that rests on counts holds until other counts disprove it.
	untilDisproved = 4 * farFuture
	// A verdict that rests on refusals alone cannot be disproved. So it expires, and pools only a value's first request.
	refusalVerdictLife = 10 * time.Minute
	// briefWait is the most that a request waits on a guess. It covers a window of 10 seconds.
	briefWait = 10*time.Second + resetError
	// Even a confirmed verdict may be wrong about a new value, so one in each scoutInterval skips a long pause.
	scoutInterval = 10 * time.Minute
)

// sharing is what a table has learned about fields. The table's lock guards it, and put bounds its maps.
type sharing struct {
	names map[uint64]fieldName
	// values has the values of the names that vary. One is pooled if its guess is part of the verdict in force.
	values map[uint64]guess
	trials map[uint64]*trial
}

// classify notes the fields of a request that is about to be sent, and marks those that are pooled.
func (s *sharing) classify(host uint64, fields []Field, now instant) {
	for i := range fields {
		f := &fields[i]
		if !f.varies {
			s.note(host, f)
		}
		if f.varies {
			s.applyVerdict(host, f, now)
		}
	}
}

// note works out whether the field varies, and whether its value is new.
func (s *sharing) note(host uint64, f *Field) {
	if s.names == nil {
		s.names, s.values, s.trials = make(map[uint64]fieldName), make(map[uint64]guess), make(map[uint64]*trial)
	}
	name, isKnown := s.names[host+f.name]
	switch {
	case !isKnown:
		put(s.names, host+f.name, fieldName{firstValue: f.value})
		return
	case !name.varies && name.firstValue == f.value:
		return
	case !name.varies:
		name.varies = true
		s.names[host+f.name] = name
		put(s.values, host+name.firstValue, guess{})
	}
	_, isSeen := s.values[host+f.value]
	f.varies, f.isNew = true, !isSeen
	if f.isNew && name.coversNew && name.until == untilDisproved {
		put(s.values, host+f.value, guess{since: name.since})
	} else if f.isNew {
		put(s.values, host+f.value, guess{})
	}
}

func (s *sharing) applyVerdict(host uint64, f *Field, now instant) {
	v, value := s.names[host+f.name].verdict, s.values[host+f.value]
	f.isShared = now < v.until
	f.isPooled = f.isShared && (f.isNew && v.coversNew || value.since == v.since)
	f.isGuess = f.isPooled && (!v.isConfirmed() || !value.isConfirmed() && !f.wasAnswered)
}

// waitsOnGuess reports whether the limit that holds up a request may be someone else's, and notes if it is the scout.
// ownGroup is the group that the request would have with nothing pooled.
func (p *pace) waitsOnGuess(ownGroup uint64, fields []Field, now instant) bool {
	if p.spentBy == ownGroup {
		return false
	}
	isLongPause := p.pause.until > now+briefWait
	if i := slices.IndexFunc(fields, isGuess); i >= 0 {
		// A retry keeps its place in line, or it could lose each race for a unit until its attempts run out.
		return isLongPause || !fields[i].wasAnswered
	}
	isScout := isLongPause && now >= p.nextScout && slices.ContainsFunc(fields, isNewToPool)
	if isScout {
		p.nextScout = now + scoutInterval
	}
	return isScout
}

// shift returns what to add to a request's group, so that the values of some of its fields do not count.
func shift(fields []Field, isLeftOut func(Field) bool) (sum uint64) {
	for _, f := range fields {
		if isLeftOut(f) {
			sum += f.name - f.value
		}
	}
	return sum
}

func isPooled(f Field) bool { return f.isPooled }

func isGuess(f Field) bool { return f.isGuess }

func isNewToPool(f Field) bool { return f.isPooled && f.isNew && !f.wasAnswered }

func varies(f Field) bool { return f.varies }

// isSuspect reports whether a field is likely to be no credential.
func isSuspect(f Field) bool { return f.isNew || f.isShared }

// learnSharing weighs an answer as evidence. ownID is the pace that the request would have with nothing pooled.
// Afterwards the fields say whether they are pooled now. The caller holds the lock.
//
// The suspects are tried together, among requests that agree in all else. That keeps tokens apart
// while it finds the labels that come with them. Each other field that varies then gets a trial
// of its own, which finds a label whose values recur.
func (t *Table) learnSharing(host, ownID uint64, fields []Field, s sighting) {
	t.sharing.classify(host, fields, s.answeredAt)
	suspects, hasFinding := shift(fields, isSuspect), false
	if suspects != 0 {
		s.caller = ownID
		hasFinding = t.try(host, ownID+suspects, fields, isSuspect, s)
	}
	for _, f := range fields {
		if f.varies && !isSuspect(f) {
			s.caller = f.value
			isThis := func(other Field) bool { return other == f }
			hasFinding = t.try(host, ownID+suspects+f.name-f.value, fields, isThis, s) || hasFinding
		}
	}
	for i := range fields {
		fields[i].wasAnswered = true
	}
	if hasFinding {
		t.sharing.classify(host, fields, s.answeredAt)
	}
}

// try adds a sighting to the trial of a pool, and applies the finding to the fields on trial.
func (t *Table) try(host, poolID uint64, fields []Field, isOnTrial func(Field) bool, s sighting) (hasFinding bool) {
	isShared := true
	for _, f := range fields {
		if isOnTrial(f) {
			isShared = isShared && f.isShared
			s.isFirst = s.isFirst || f.isNew && !f.wasAnswered
		}
	}
	found := t.sharing.trialOf(poolID).weigh(s, isShared)
	if found == nothing {
		return false
	}
	for _, f := range fields {
		if isOnTrial(f) {
			t.sharing.record(host, f, found, s)
		}
	}
	if pool := t.byID[poolID]; pool != nil && found == disproved { // Its line waits for a limit that is not theirs.
		pool.disproofs, pool.disprovedPause = pool.disproofs+1, pool.pause
		pool.counted, pool.pause = false, pause{}
		pool.wakeFirst()
	}
	return true
}

func (s *sharing) trialOf(poolID uint64) *trial {
	t := s.trials[poolID]
	if t == nil {
		t = new(trial)
		put(s.trials, poolID, t)
	}
	return t
}

// record applies a trial's finding to one of its suspects.
func (s *sharing) record(host uint64, f Field, found finding, seen sighting) {
	name, now := s.names[host+f.name], seen.answeredAt
	switch found {
	case fits:
		if name.until <= now {
			name.verdict = verdict{guess: guessFrom(now, &seen)}
		}
		name.coversNew = name.coversNew || f.isNew
		name.until = max(name.until, now+refusalVerdictLife)
		value := s.values[host+f.value]
		if value.since != name.since {
			value = guessFrom(name.since, &seen)
		}
		if seen.hasCount && !seen.isRefused {
			name.until, name.guess, value = untilDisproved, name.after(&seen), value.after(&seen)
		}
		if name.until == untilDisproved {
			put(s.values, host+f.value, value)
		}
	case misfits:
		put(s.values, host+f.value, guess{})
	case disproved:
		name.verdict = verdict{}
	}
	put(s.names, host+f.name, name)
}
