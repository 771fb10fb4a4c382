package redisstore

import (
	"crypto/sha256"
	"encoding/base64"

	"github.com/ratelimit/ratelimit/internal/remote"
)

// This file names the keys in Redis.

// tagCount is how many hash tags there are: enough to spread over any cluster, and few enough for a
// table of their nodes.
const tagCount = 1 << 12

const banSuffix, ledgerSuffix = ":ban", ":ledger"

// tagOf returns the first 12 bits of a key's hash, so that one key's limits share a slot.
func tagOf(key *remote.Digest) int { return int(key[0])<<4 | int(key[1])>>4 }

func limitSuffix(id string) string {
	sum := sha256.Sum256([]byte(id))
	return ":" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

// appendTag appends what all keys with a tag start with.
func (d *driver) appendTag(key []byte, tag int) []byte {
	var text [3]byte
	base64.RawURLEncoding.Encode(text[:], []byte{byte(tag >> 4), byte(tag << 4)})
	return append(append(key, d.prefix...), '{', text[0], text[1], '}')
}

// ledgerKey returns the key of an op's ledger, which is that of its state and a suffix.
func (d *driver) ledgerKey(op *remote.Op) string {
	key := d.appendTag(make([]byte, 0, 96), tagOf(&op.Digest))
	key = append(base64.RawURLEncoding.AppendEncode(key, op.Digest[2:17]), op.Binding.(string)...)
	return string(append(key, ledgerSuffix...))
}

// taggedKey returns a key that holds no state.
func (d *driver) taggedKey(tag int, kind, name string) string {
	return string(append(append(d.appendTag(make([]byte, 0, 96), tag), kind...), name...))
}
