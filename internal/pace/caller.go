package pace

// This file tells from a request who is calling, so that callers never wait for each other's limits.
//
// No list has every vendor's header, so mistakes of two kinds are possible. If two callers are taken for
// one, the second waits for a limit that is not its own, and may miss its deadline. If one caller is
// taken for many, it goes unpaced, as with a plain client. The first is worse. So a header counts
// unless its name shows that it is no credential. In a query most names are not credentials, so
// there a name counts only if it looks like one. The server's answers correct the second kind
// of mistake: see sharing.go.

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/internal/lazyregexp"
)

var (
	// credentialName matches the ends of names such as api_key, PRIVATE-TOKEN and X-Amz-Credential.
	credentialName = lazyregexp.Pattern{Source: `(?i)(key|token|secret|credentials?|password|auth|authorization|cookie|jwt|(app|client|key).?id)$`}
	// perRequestName matches what looks like a credential, but changes with each request or page.
	// It goes by whole words, as vendors have names such as PagerDuty and Nextcloud.
	perRequestName = lazyregexp.Pattern{Source: `(?i)idempoten|[cx]srf|dedup|(^|[^a-z]|next|prev|previous|exclusive)` +
		`(page|paging|pagination|next|continuation|cursor|sync|skip|delta|scroll|resume|resumption|` +
		`start|starting|end|after|before|sort|partition|row)[-_.]?(token|key)$`}
	// ownerHeader matches the names of headers that say whose request it is, such as X-Tenant-UUID.
	ownerHeader = lazyregexp.Pattern{Source: `(?i)(tenant|account|customer|user|org|organi[sz]ation|requester|agent).?(gu|uu)?id$`}

	// ordinaryHeader matches the names of headers that say nothing about the caller.
	ordinaryHeader = lazyregexp.Pattern{Source: `(?i)` +
		// These belong to HTTP itself.
		`^(accept|content|if|sec|access-control|x-forwarded|x-envoy|x-stainless|grpc|ce)-|` +
		`^(accept|cache-control|connection|dnt|dpop|expect|forwarded|host|keep-alive|last-event-id|origin|pragma|prefer)$|` +
		`^(priority|referer|te|trailer|transfer-encoding|upgrade|via|x-real-ip|x-requested-with|x-http-method-override)$|` +
		// These trace or identify a request.
		`trac(e|ing)|span|baggage|correlat|request|invocation|transaction|newrelic|datadog|instana|opentel|` +
		`(^|[-_])(b3|ot|sw8|uberctx|dd|ray|cv|req|rid|txn?|guid|uuid)([-_]|$)|` +
		`^x-(amz-cf|vercel)-id$|` +
		`(message|msg|event|call|operation|flow|activity|interaction|parent|delivery|debug|run|job|log|req).?id$|` +
		// These sign it, or describe the attempt.
		`signature|nonce|digest|checksum|hmac|sha\d|md5|timestamp|timeout|deadline|retry|attempt|version|` +
		`(^|[-_])(sign|sig|ts|date|time|expires|range|agent|beta|target|meta|action|soapaction)([-_]|$)|` +
		// These choose a page of the results.
		`(^|[-_])(page|next|continuation|cursor|sync|sort|partition)([-_]|$)`}

	// signerName matches the parameters that name the caller in Digest, Hawk and similar schemes.
	signerName = lazyregexp.Pattern{Source: `(?i)^(id|username)$`}
)

var (
	identifyingHeaders = nameTest{test: func(name string) bool {
		return !perRequestName.Matches(name) &&
			(credentialName.Matches(name) || ownerHeader.Matches(name) || !ordinaryHeader.Matches(name))
	}}
	identifyingQueries = nameTest{test: func(name string) bool {
		return !perRequestName.Matches(name) && credentialName.Matches(name)
	}}
	identifyingParameters = nameTest{test: func(name string) bool {
		return credentialName.Matches(name) || signerName.Matches(name)
	}}
)

// These bound what a nameTest remembers and examines.
const maxNames, maxNameBytes = 4096, 128

// nameTest caches the results of a test, because its regular expressions are far slower than the rest of RoundTrip.
type nameTest struct {
	test    func(name string) bool
	results sync.Map // from string to bool
	size    atomic.Int32
}

func (n *nameTest) passes(name string) bool {
	name = name[max(len(name)-maxNameBytes, 0):]
	if result, ok := n.results.Load(name); ok {
		return result.(bool)
	}
	result := n.test(name)
	if n.size.Add(1) > maxNames { // The names that are still in use are soon cached again.
		n.results.Clear()
		n.size.Store(0)
	}
	n.results.Store(strings.Clone(name), result)
	return result
}

// Caller returns a hash of the credentials in req. Their order does not count. It appends those that
// are only a guess to fields, which are all but Authorization and the URL's user.
func Caller(req *http.Request, fields []Field) (uint64, []Field) {
	var sum uint64
	for name, values := range req.Header {
		switch name {
		case "Accept", "Accept-Encoding", "Content-Type", "User-Agent": // These are too common to look up.
		case "Authorization":
			for _, value := range values {
				sum += hashOfAuthorization(value)
			}
		case "Cookie": // One cookie may be the session while another rotates.
			for _, value := range values {
				fields = appendPairs(fields, value, ";", nil)
			}
		default:
			if identifyingHeaders.passes(name) {
				fields = append(fields, fieldOf(':', name, values...))
			}
		}
	}
	if req.URL.User != nil {
		password, _ := req.URL.User.Password()
		sum += fieldOf('@', req.URL.User.Username(), password).value
	}
	fields = appendPairs(fields, req.URL.RawQuery, "&", &identifyingQueries)
	return sum + sumOfValues(fields), fields
}

// fieldOf hashes a field. Its kind keeps a header, a cookie and a parameter of the same name apart.
func fieldOf(kind byte, name string, values ...string) Field {
	f := Field{name: Hash(uint64(kind), name)}
	f.value = f.name
	for _, value := range values {
		f.value = Hash(f.value, value)
	}
	return f
}

func sumOfValues(fields []Field) (sum uint64) {
	for _, f := range fields {
		sum += f.value
	}
	return sum
}

// hashOfAuthorization leaves out the parts of a signed request that differ each time.
func hashOfAuthorization(value string) uint64 {
	scheme, rest, _ := strings.Cut(value, " ")
	switch scheme {
	case "Bearer", "Basic":
	case "SharedKey", "SharedKeyLite", "AWS": // These are followed by account:signature.
		value, _, _ = strings.Cut(value, ":")
	default:
		if !strings.Contains(rest, ",") {
			break
		}
		if signer := appendPairs(make([]Field, 0, 4), rest, ",", &identifyingParameters); len(signer) > 0 {
			return sumOfValues(signer)
		}
	}
	return Hash(0, value)
}

// appendPairs appends the name=value pairs in a list whose names pass a test, or all if that is nil.
func appendPairs(fields []Field, list, separator string, names *nameTest) []Field {
	for list != "" {
		var pair string
		pair, list, _ = strings.Cut(list, separator)
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); names == nil || names.passes(name) {
			fields = append(fields, fieldOf(separator[0], name, value))
		}
	}
	return fields
}
