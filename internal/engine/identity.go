package engine

// This file identifies an op's count and key, for code that records decisions.

// CountID is equal for counts that share their keys' usage. It is zero for a nil Count.
type CountID struct {
	store *Store
	id    string
}

// Identity returns the CountID of c, which may be nil.
func (c *Count) Identity() CountID {
	if c == nil {
		return CountID{}
	}
	return CountID{c.store, c.ID}
}

// Hash returns a number that is equal for counts with equal IDs. It is 0 for a nil Count.
func (c *Count) Hash() uint16 {
	if c == nil {
		return 0
	}
	return c.idBit
}

// GivenKey returns the key that op was Set with. Op.Key differs if a user's limiter has changed the key.
func (op *Op) GivenKey() string {
	if op.via != nil {
		return op.via.key
	}
	return op.Key
}

// IsRemote reports whether the store of c is outside the process.
func (c *Count) IsRemote() bool { return c.remote }
