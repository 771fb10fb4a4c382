package track

// This file finds the clients with the most requests, in fixed memory.

import (
	"cmp"
	"slices"
	"time"
)

// List names a ranking of clients.
type List uint8

// The lists.
const (
	Heaviest List = iota
	MostRefused
)

const (
	// A ranking has a sketch for each of the last few spans of time. The current span is still filling.
	span  = int64(5 * time.Minute)
	spans = 3
	// maxEntries is how many clients a sketch holds.
	maxEntries = 256
	// maxSightings is how many limits are remembered for a client.
	maxSightings = 12
	// minSamples is how many samples a client needs before their weights count. Otherwise, in a flood of keys
	// that each come once, every sample would look like a heavy client.
	minSamples = 5
)

// Client is a row of a list.
type Client struct {
	ID ClientID
	// Requests leaves out those that came while the client had no entry.
	Requests    int64
	IsEstimated bool
	LastSeen    time.Time
	Sightings   []Sighting // never empty
}

// entry is what a sketch knows of a client.
type entry struct {
	id        ClientID
	exact     int64 // requests of weight 1
	samples   int64 // requests of a greater weight
	weight    int64 // the sum of the samples' weights
	isPartial bool  // It has replaced another client's entry, so earlier requests may be missing.
	lastSeen  int64
	sightings []Sighting
}

// see remembers a sighting, and replaces any earlier one with the same limit and key.
func (s *entry) see(sighting *Sighting) {
	for i := range s.sightings {
		if known := &s.sightings[i]; known.isOnCountOf(sighting) {
			known.Limit = sighting.Limit
			return
		}
	}
	if len(s.sightings) < maxSightings {
		s.sightings = append(s.sightings, sighting.kept())
	}
}

func (s *Sighting) isOnCountOf(other *Sighting) bool {
	return s.Name == other.Name && s.Count.Identity() == other.Count.Identity() && (s.Key == other.Key || s.Key == "")
}

// sketch is the Space-Saving algorithm of Metwally, Agrawal and El Abbadi. A new client replaces the entry
// with the lowest score, and starts from that score. So a client with more than one in every
// 256 requests always has an entry.
type sketch struct {
	span int64
	// isSampled is set once a request has stood for several. Any client's requests may then have been skipped.
	isSampled bool
	indexOf   map[ClientID]int
	scores    []int64
	entries   []entry
	// No score is below lowestScore, and none before searchFrom equals it.
	lowestScore int64
	searchFrom  int
}

// lowest returns an entry with the lowest score. Scores only grow, and many are equal, so the search goes on
// from the last entry found and seldom has to look at all of them.
func (k *sketch) lowest() int {
	i := slices.Index(k.scores[k.searchFrom:], k.lowestScore)
	if i < 0 {
		k.searchFrom, k.lowestScore = 0, slices.Min(k.scores)
		i = slices.Index(k.scores, k.lowestScore)
	}
	k.searchFrom += i
	return k.searchFrom
}

// add counts a client's request, and returns its entry.
func (k *sketch) add(id ClientID, weight int64) *entry {
	i, isKnown := k.indexOf[id]
	switch {
	case isKnown:
	case len(k.entries) < maxEntries:
		i = len(k.entries)
		k.scores, k.entries = append(k.scores, 0), append(k.entries, entry{id: id})
		k.indexOf[id] = i
	default:
		i = k.lowest()
		old := &k.entries[i]
		delete(k.indexOf, old.id)
		clear(old.sightings)
		*old = entry{id: id, isPartial: true, sightings: old.sightings[:0]}
		k.indexOf[id] = i
	}
	k.scores[i] += weight
	s := &k.entries[i]
	if weight == 1 {
		s.exact++
	} else {
		s.samples, s.weight = s.samples+1, s.weight+weight
		k.isSampled = true
	}
	return s
}

// ranking has the sketches of the last spans, the latest first.
type ranking []*sketch

func (r *ranking) expire(now int64) {
	*r = slices.DeleteFunc(*r, func(k *sketch) bool { return k.span <= now/span-spans || k.span > now/span })
}

func (r *ranking) current(now int64) *sketch {
	if len(*r) == 0 || (*r)[0].span != now/span {
		*r = slices.Insert(*r, 0, &sketch{span: now / span, indexOf: make(map[ClientID]int)})
	}
	return (*r)[0]
}

// AddRequest counts a request weight times, for each of the clients in its sightings. The time at is by
// a limit's clock.
func (t *Tracker) AddRequest(list List, sightings []Sighting, at, weight int64) {
	now := t.lockAt(at)
	defer t.mu.Unlock()
	k := t.lists[list].current(now)
	for i := range sightings {
		id := sightings[i].Client
		if slices.ContainsFunc(sightings[:i], func(earlier Sighting) bool { return earlier.Client == id }) {
			continue
		}
		s := k.add(id, weight)
		s.lastSeen = now
		for j := i; j < len(sightings); j++ {
			if sightings[j].Client == id {
				s.see(&sightings[j])
			}
		}
	}
}

// Clients returns a list for the last 10 to 15 minutes, from the most requests to the fewest.
func (t *Tracker) Clients(list List) []Client {
	var clients []Client
	merged, isSampled := t.mergedEntries(list)
	for _, s := range merged {
		if s.samples < minSamples {
			s.weight = s.samples
		}
		clients = append(clients, Client{
			ID: s.id, Requests: s.exact + s.weight, IsEstimated: isSampled || s.isPartial,
			LastSeen: time.Unix(0, s.lastSeen).UTC(), Sightings: s.sightings,
		})
	}
	slices.SortFunc(clients, func(a, b Client) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), b.LastSeen.Compare(a.LastSeen), cmp.Compare(a.ID, b.ID))
	})
	return clients
}

// mergedEntries adds up each client's entries in the sketches of a list.
func (t *Tracker) mergedEntries(list List) (merged map[ClientID]*entry, isSampled bool) {
	t.lock()
	defer t.mu.Unlock()
	merged = make(map[ClientID]*entry)
	for _, k := range slices.Backward(t.lists[list]) {
		isSampled = isSampled || k.isSampled
		for _, s := range k.entries {
			sum := merged[s.id]
			if sum == nil {
				sum = &entry{id: s.id}
				merged[s.id] = sum
			}
			sum.exact, sum.samples, sum.weight = sum.exact+s.exact, sum.samples+s.samples, sum.weight+s.weight
			sum.isPartial, sum.lastSeen = sum.isPartial || s.isPartial, s.lastSeen
			for _, sighting := range s.sightings {
				sum.see(&sighting)
			}
		}
	}
	return merged, isSampled
}
