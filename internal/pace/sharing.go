package pace

// This file finds the fields that only look like credentials, such as a job's number or a rotating cookie.
//
// Each value of a field starts with a limit of its own. Once a trial has shown that different values
// draw on one quota, they are pooled: their requests get the group that the field's name alone would give.
// A wrong guess must cost little, so a value that is in use joins the pool only if its own answer fits.

import "time"

// Field is a header, cookie or parameter of a request that may be a credential. It holds only hashes.
type Field struct {
	name, value uint64

	varies      bool // The host has been sent other values under this name.
	isNew       bool // No earlier request had this value.
	wasAnswered bool // An earlier attempt of this request got an answer.
	isShared    bool // The name has a verdict in force.
	isPooled    bool
}

// fieldName is what is known of the fields with one name on one host.
type fieldName struct {
	firstValue uint64
	varies     bool
	verdict
}

// verdict says that values of a field share a quota. The zero value says nothing.
type verdict struct {
	since, until instant
	// coversNew is set if values shared the quota from their first request, so that the next new one will too.
	coversNew bool
}

const (
	// A verdict that rests on counts holds until other counts disprove it.
	untilDisproved = 4 * farFuture
	// A verdict that rests on refusals alone cannot be disproved. So it expires, and pools only a value's first request.
	refusalVerdictLife = 10 * time.Minute
)

// sharing is what a table has learned about fields. The table's lock guards it, and put bounds its maps.
type sharing struct {
	names map[uint64]fieldName
	// values has the values of the names that vary. One is pooled if it maps to the start of the verdict in force.
	values map[uint64]instant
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
		s.names, s.values, s.trials = make(map[uint64]fieldName), make(map[uint64]instant), make(map[uint64]*trial)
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
		put(s.values, host+name.firstValue, 0)
	}
	_, isSeen := s.values[host+f.value]
	f.varies, f.isNew = true, !isSeen
	if f.isNew && name.coversNew && name.until == untilDisproved {
		put(s.values, host+f.value, name.since)
	} else if f.isNew {
		put(s.values, host+f.value, 0)
	}
}

func (s *sharing) applyVerdict(host uint64, f *Field, now instant) {
	v := s.names[host+f.name].verdict
	f.isShared = now < v.until
	f.isPooled = f.isShared && (f.isNew && v.coversNew || s.values[host+f.value] == v.since)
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
			name.verdict = verdict{since: now}
		}
		name.coversNew = name.coversNew || f.isNew
		name.until = max(name.until, now+refusalVerdictLife)
		if seen.hasCount && !seen.isRefused {
			name.until = untilDisproved
		}
		if name.until == untilDisproved {
			put(s.values, host+f.value, name.since)
		}
	case misfits:
		put(s.values, host+f.value, 0)
	case disproved:
		name.verdict = verdict{}
	}
	put(s.names, host+f.name, name)
}
