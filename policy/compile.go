package policy

// This file compiles the text of a policy file into a table.

import (
	"sync"
	"time"

	timerate "golang.org/x/time/rate"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/inspect"
)

// compiler makes a table of a document.
type compiler struct {
	*table
	policy      *Policy
	doc         *document
	oldLimiters map[spec]ratelimit.Limiter
}

func (p *Policy) compile(text string) (*table, error) {
	t := &table{
		config:   &p.config,
		limits:   make(map[string]*limit),
		limiters: make(map[spec]ratelimit.Limiter),
		plans:    make(map[string]*tier),
		byCaller: make(map[string]*exception),
		router:   router{vocabulary: newVocabulary()},

		failureLog: timerate.Sometimes{Interval: 10 * time.Second},
	}
	c := compiler{table: t, policy: p, doc: &document{path: p.path}}
	if old := p.inForce.Load(); old != nil {
		c.oldLimiters = old.limiters
	}
	root := c.doc.parse(text)
	checkVersion(root)
	f := root.fields("version", "limits", "plans", "default", "routes", "exceptions", "headers",
		"trusted_proxies", "trusted_hops", "trust_unix_socket", "proxy_header", "ipv6_prefix")
	f.require(root, "version")

	for name, e := range f.require(root, "limits").entries("a mapping of names to limits", value.name) {
		e.key.countAs(entriesOfLimit)
		t.limits[name] = c.defineLimit(name, e)
		t.defined = append(t.defined, t.limits[name])
	}
	c.decodePlans(f["plans"])
	fallback := f.require(root, "default")
	if c.doc.err != nil {
		return nil, c.doc.err
	}
	t.router.fallback = c.decodeRoute("", fallback.line, fallback)
	c.decodeRoutes(f["routes"])
	byRange := c.decodeExceptions(f["exceptions"])
	options := c.decodeOptions(f)
	for _, l := range t.defined {
		if !l.charged {
			c.doc.fail(l.line, "limit %q would never apply: expected it in default or in a route", l.name)
		}
	}
	if c.doc.err != nil {
		return nil, c.doc.err
	}

	t.byAddress = newRanges(byRange)
	settings := inspect.Options(options)
	t.trust, t.clients = settings.Trust, settings.ClientIP
	t.reportDenial = settings.ReportDenial
	t.options, t.enforce = options, ratelimit.Enforce(t.choose, options...)
	t.choices = newMemo(256 + 2*len(t.routes) + 16*len(t.plans) + (len(t.byCaller)+len(t.byAddress.sorted))/4)
	t.markdown, t.json = sync.OnceValue(t.writeMarkdown), sync.OnceValue(t.writeJSON)
	return t, nil
}

// checkVersion runs first, since a later version may have fields that would be errors in this one.
func checkVersion(root value) {
	for name, e := range root.entries("a mapping of version, limits and default", foldedText) {
		e.key.countAs(1) // No other loop goes on past unknown fields.
		const want = "version 1, the only one that this release reads"
		if name == "version" && parsed(e.value, want, parseCount) != 1 {
			e.value.expected(want)
		}
	}
}

func foldedText(v value) string { return fold(v.text("a field")) }
