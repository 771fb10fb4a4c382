package admin

// This file decides how a key is shown. Every key in a response or in the log must go through it.

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/ratelimit/ratelimit/internal/keytext"
	"github.com/ratelimit/ratelimit/internal/track"
)

const (
	fingerprintBytes = 5
	maxLabelRunes    = 100
)

// name is how a client is shown.
type name struct {
	// Fingerprint names the client in links. It is set even if the key is not hidden.
	Fingerprint string `json:"fingerprint"`
	Address     string `json:"address,omitzero"`
	Label       string `json:"label,omitzero"`
	// Hidden is set if the key holds something that is not shown.
	Hidden   bool `json:"hidden,omitzero"`
	Everyone bool `json:"everyone,omitzero"`
}

// String is the name in the log, and for screen readers.
func (n name) String() string {
	if n.Everyone {
		return "everyone"
	}
	key := n.Label
	if key == "" && n.Hidden {
		key = "key " + n.Fingerprint
	}
	if key != "" && n.Address != "" {
		return key + " at " + n.Address
	}
	return cmp.Or(key, n.Address)
}

// fingerprint is keyed, so that no one can test a guess at a key against it.
func (p *page) fingerprint(values ...any) string {
	mac := hmac.New(sha256.New, []byte(p.secret))
	fmt.Fprintln(mac, values...)
	return hex.EncodeToString(mac.Sum(nil)[:fingerprintBytes])
}

// partsOf returns the parts of a sighting's key that may be secrets, and the client's address if the key holds it.
func partsOf(s track.Sighting) (values []string, address string) {
	if s.IsForAll {
		return nil, ""
	}
	values, hasAddress := keytext.Split(s.Key, s.Address)
	if !hasAddress {
		return values, ""
	}
	return values, s.Address
}

// nameOf names the client of some sightings. It takes the label of the first limit that has one.
func (p *page) nameOf(ctx context.Context, sightings ...track.Sighting) name {
	first := sightings[0]
	values, address := partsOf(first)
	n := name{Fingerprint: p.fingerprint(first.Client), Address: address, Everyone: first.IsForAll}
	n.Hidden = len(values) > 0 || first.Key == "" // An empty key was too long to keep.
	for i := 0; p.Label != nil && n.Label == "" && i < len(sightings); i++ {
		var labels []string
		for _, value := range values {
			if label := p.Label(ctx, sightings[i].Name, value); label != "" {
				labels = append(labels, label)
			}
		}
		n.Label = fmt.Sprintf("%.*s", maxLabelRunes, strings.ToValidUTF8(strings.Join(labels, ", "), "\uFFFD"))
	}
	return n
}
