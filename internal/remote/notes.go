package remote

import (
	"slices"
	"time"
)

// This file keeps what has to be remembered of keys after an outage, in bounded memory.

// pruneEvery is how often a store that is in use drops the notes that have expired.
const pruneEvery = time.Minute

// notes holds at most maxPending notes, oldest first for each key. It is guarded by the store's lock.
type notes[T interface{ hasExpired() bool }] struct {
	byKey    map[countKey][]T
	count    int
	prunedAt time.Time
}

// add adds a note to key. If there is no room, it first drops the oldest note of any one key.
func (n *notes[T]) add(key countKey, note T) {
	if n.byKey == nil {
		n.byKey = make(map[countKey][]T)
	}
	if n.count >= maxPending {
		for other, list := range n.byKey {
			n.set(other, slices.Delete(list, 0, 1))
			break
		}
	}
	n.set(key, append(n.byKey[key], note))
}

// set replaces the notes of key.
func (n *notes[T]) set(key countKey, list []T) {
	n.count += len(list) - len(n.byKey[key])
	if len(list) == 0 {
		delete(n.byKey, key)
	} else {
		n.byKey[key] = list
	}
}

// prune drops the expired notes, if that is due.
func (n *notes[T]) prune() {
	if n.byKey == nil || time.Since(n.prunedAt) < pruneEvery {
		return
	}
	n.prunedAt = time.Now()
	for key, list := range n.byKey {
		n.set(key, slices.DeleteFunc(list, T.hasExpired))
	}
	if n.count == 0 {
		n.byKey = nil // A map never shrinks.
	}
}
