package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
)

// tagCount is how many hash tags there are: enough to spread over any cluster, and few enough for a
// table of their nodes.
const tagCount = 1 << 12

const banSuffix, ledgerSuffix = ":ban", ":ledger"

// caller is the hash of a key. Its first 12 bits are the tag, so one key's limits share a slot.
type caller [sha256.Size]byte

func callerOf(key string) caller { return sha256.Sum256([]byte(key)) }

func (c *caller) tag() int { return int(c[0])<<4 | int(c[1])>>4 }

func limitSuffix(id string) string {
	sum := sha256.Sum256([]byte(id))
	return ":" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

// appendTag appends what all keys with a tag start with.
func (s *Store) appendTag(key []byte, tag int) []byte {
	var text [3]byte
	base64.RawURLEncoding.Encode(text[:], []byte{byte(tag >> 4), byte(tag << 4)})
	return append(append(key, s.prefix...), '{', text[0], text[1], '}')
}

// ledgerKeyOf returns the key of a ledger, which is that of its state and a suffix.
func (c *counter) ledgerKeyOf(who *caller) string {
	key := c.store.appendTag(make([]byte, 0, 96), who.tag())
	key = append(base64.RawURLEncoding.AppendEncode(key, who[2:17]), c.suffix...)
	return string(append(key, ledgerSuffix...))
}

func (s *Store) replyKey(tag int, sender string) string {
	return string(append(append(s.appendTag(make([]byte, 0, 96), tag), "reply:"...), sender...))
}
