package remote

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"

	"github.com/ratelimit/ratelimit/internal/algo"
)

// This file hashes keys. The result is part of every store's format.

// Digest is the hash of a key. No driver sees the key itself.
type Digest [32]byte

// Digest returns SHA-256 of key, or with a secret its HMAC. Bytes 2 to 5 are XORed with the anchor of
// size, so each anchor has its own state, and all are in one shard.
func (c *Config) Digest(key string, size *algo.Limit) Digest {
	var digest Digest
	if c.Secret == nil {
		digest = sha256.Sum256([]byte(key))
	} else {
		digest = keyedDigest(c.Secret, key)
	}
	binary.LittleEndian.PutUint32(digest[2:], binary.LittleEndian.Uint32(digest[2:])^uint32(size.Anchor()))
	return digest
}

func keyedDigest(secret []byte, key string) Digest {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(key))
	return Digest(mac.Sum(nil))
}
