package admin

// This file finds the client that a request is about. What an operator types may be a secret, so it stays in this
// process, and URLs hold only a token for it.

import (
	"crypto/rand"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/inspect"
	"github.com/ratelimit/ratelimit/internal/track"
	"github.com/ratelimit/ratelimit/policy"
)

const (
	maxLookups = 64
	lookupLife = 30 * time.Minute
	// maxSeen bounds the counts that the tracker adds to a client's page.
	maxSeen = 50
	// keyField starts the name of a form's field for one of policy.Config.Keys.
	keyField = "key."
)

// subject is a client that an operator has typed in or picked from a list.
type subject struct {
	policy.Client
	// seen are the tracker's sightings of the client. They reach keys that cannot be typed, such as joined ones.
	seen []track.Sighting
	// query leads to the subject's page.
	query url.Values
}

// lookupForm says which fields the form has besides the address.
type lookupForm struct {
	HasCaller, HasPlan bool
	Keys               []string
}

func (p *page) formFor(inForce inspect.Policy) lookupForm {
	return lookupForm{HasCaller: inForce.HasCallers || len(p.Limiters) > 0, HasPlan: inForce.HasPlans, Keys: inForce.KeyNames}
}

// subjectOf returns the subject that a URL names.
func (p *page) subjectOf(query url.Values) (subject, *problem) {
	if query.Has("lookup") {
		return p.lookups.find(query.Get("lookup"))
	}
	fingerprint := query.Get("client")
	s := subject{query: url.Values{"client": {fingerprint}}}
	s.seen = p.seen(func(sighting track.Sighting) bool { return p.fingerprint(sighting.Client) == fingerprint })
	if len(s.seen) == 0 {
		return s, &problem{http.StatusNotFound, "This process does not remember that client. Look it up by its caller or its address."}
	}
	for _, sighting := range s.seen {
		if sighting.IsCaller {
			s.Caller = sighting.Key
		} else if values, address := partsOf(sighting); len(values) == 0 {
			s.Address, _ = parseAddress(address) // A client without an address has only its sightings.
		}
	}
	return s, nil
}

// subjectOfForm returns the subject that an operator has typed.
func (p *page) subjectOfForm(form url.Values) (subject, *problem) {
	field := func(name string) string { return strings.TrimSpace(form.Get(name)) }
	fields := p.formFor(p.policyInForce())
	s := subject{Client: policy.Client{Caller: field("caller"), Plan: field("plan"), Keys: make(map[string]string)}}
	for _, name := range fields.Keys {
		if value := field(keyField + name); value != "" {
			s.Keys[name] = value
		}
	}
	var err error
	s.Address, err = parseAddress(field("address"))
	switch {
	case err != nil && field("address") != "":
		return s, &problem{http.StatusBadRequest, "The address is not an IP address, such as 203.0.113.7 or 2001:db8::1."}
	case s.Caller != "" && !fields.HasCaller:
		return s, &problem{http.StatusBadRequest, "This application has no callers. Look up an address."}
	case s.Caller == "" && !s.Address.IsValid() && len(s.Keys) == 0:
		return s, &problem{http.StatusBadRequest, "Give a caller or an address to look up."}
	}

	// A typed address also finds a key that has its text, since an application may read addresses itself.
	typed := append(s.values(), p.addressKeys(s.Address)...)
	isTyped := func(text string) bool { return slices.Contains(typed, text) }
	s.seen = p.seen(func(sighting track.Sighting) bool {
		values, address := partsOf(sighting)
		return !sighting.IsForAll && (isTyped(sighting.Key) || isTyped(address) || slices.ContainsFunc(values, isTyped))
	})
	return s, nil
}

// values returns the caller and the keys of s.
func (s subject) values() (values []string) {
	if s.Caller != "" {
		values = append(values, s.Caller)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Keys)) {
		values = append(values, s.Keys[name])
	}
	return values
}

// parseAddress also takes an IPv6 network, as the page shows it.
func parseAddress(text string) (netip.Addr, error) {
	if network, err := netip.ParsePrefix(text); err == nil && network.Addr().Is6() {
		return network.Addr(), nil
	}
	return netip.ParseAddr(text)
}

// clientIPs returns how the tracked middlewares make keys of addresses.
func (p *page) clientIPs() (all []ratelimit.ClientIP) {
	for _, bits := range p.history.IPv6Prefixes() {
		all = append(all, ratelimit.ClientIP{IPv6Prefix: bits})
	}
	if len(all) == 0 {
		return []ratelimit.ClientIP{{}}
	}
	return all
}

// addressKeys returns the keys that an address can have. An invalid one has none.
func (p *page) addressKeys(address netip.Addr) (keys []string) {
	if !address.IsValid() {
		return nil
	}
	for _, c := range p.clientIPs() {
		keys = appendNew(keys, c.Key(address))
	}
	return keys
}

// seen returns the tracker's sightings that match, one for each count.
func (p *page) seen(matches func(track.Sighting) bool) (found []track.Sighting) {
	isFound := make(map[string]bool)
	for _, sighting := range p.history.Sightings() {
		if len(found) < maxSeen && matches(sighting) && !isFound[p.idOf(sighting)] {
			isFound[p.idOf(sighting)] = true
			found = append(found, sighting)
		}
	}
	return found
}

// lookups are the latest subjects. They keep their sightings, so a client's page still works after the
// client has dropped out of the lists.
type lookups struct {
	mu    sync.Mutex
	saved []lookup // the oldest first
}

type lookup struct {
	subject
	ends time.Time
	// notice confirms a change on the next page that is shown. It is not in the URL, where a link could forge it.
	notice string
}

// save keeps s, with a notice that may be empty. It returns the token that s already has, or else a new one.
func (l *lookups) save(s subject, notice string) (token string) {
	token = s.query.Get("lookup")
	if token == "" {
		token = rand.Text()
		s.query = url.Values{"lookup": {token}}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saved = slices.DeleteFunc(l.saved, func(old lookup) bool { return old.hasToken(token) || old.hasEnded() })
	if len(l.saved) == maxLookups {
		l.saved = slices.Delete(l.saved, 0, 1)
	}
	l.saved = append(l.saved, lookup{s, time.Now().Add(lookupLife), notice})
	return token
}

func (l *lookups) find(token string) (subject, *problem) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saved = slices.DeleteFunc(l.saved, lookup.hasEnded)
	for _, saved := range l.saved {
		if saved.hasToken(token) {
			return saved.subject, nil
		}
	}
	return subject{}, &problem{http.StatusNotFound, "That lookup has expired, or was made on another server. Look the client up again."}
}

// takeNotice returns the notice of a lookup, and clears it.
func (l *lookups) takeNotice(token string) (notice string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.saved, func(saved lookup) bool { return saved.hasToken(token) }); i >= 0 {
		notice = l.saved[i].notice
		l.saved[i].notice = ""
	}
	return notice
}

func (l lookup) hasToken(token string) bool { return l.query.Get("lookup") == token }

func (l lookup) hasEnded() bool { return !time.Now().Before(l.ends) }
