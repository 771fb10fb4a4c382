package suggest

// This file makes a route's pattern of a request's path. A path can hold a secret, such as a webhook's token,
// and the pattern is printed. So a segment is kept only if it reads like a name. A name that is wrongly
// replaced only makes a route wider.

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	maxDepth = 6
	// A name has a few words, such as password-reset or getUserById.
	maxNameBytes, maxWords, maxWordBytes = 24, 4, 15
	// A word up to this length may be an abbreviation, such as xmlrpc. It is too short to be a token by itself.
	maxShortBytes = 7
)

var (
	// secretWords name segments that a secret commonly follows, as in /hooks/SECRET.
	secretWords = []string{
		"hook", "hooks", "webhook", "webhooks", "token", "tokens", "key", "keys", "apikey", "secret", "secrets",
		"invite", "invites", "reset", "verify", "confirm", "unsubscribe", "share",
	}
	// actionWords are kept even after one of the secretWords, as in /token/refresh.
	actionWords = []string{"refresh", "revoke", "verify", "confirm", "new", "create", "login", "password", "email"}
	// abbreviations count as words, though they have too few vowels.
	abbreviations = []string{"v", "wp", "js", "css", "php", "xml", "html", "txt", "csv", "pdf", "rss", "rpc", "xmlrpc", "graphql", "sms"}
	// tokenPrefixes start the API keys of well-known services.
	tokenPrefixes = []string{"sk_", "sk-", "pk_", "rk_", "whsec_", "ghp_", "gho_", "ghs_", "glpat-", "xoxb-", "xoxp-", "tok_", "key-"}
)

// appendPattern appends the ServeMux pattern of a request. Each segment but a name becomes a wildcard,
// so a pattern holds no id, and nothing that YAML or a terminal would act on.
func appendPattern(pattern []byte, method, urlPath string) []byte {
	pattern = append(append(pattern, method...), ' ')
	depth, wildcards, previous := 0, 0, ""
	for segment := range strings.FieldsFuncSeq(path.Clean(urlPath), func(c rune) bool { return c == '/' }) {
		pattern = append(pattern, '/')
		depth++
		switch {
		case depth > maxDepth:
			return pattern
		case isName(segment) && (!isAmong(secretWords, previous) || isAmong(actionWords, segment)):
			pattern = append(pattern, segment...)
		case wildcards == 0:
			pattern = append(pattern, "{id}"...)
			wildcards++
		default:
			wildcards++
			pattern = append(strconv.AppendInt(append(pattern, "{id"...), int64(wildcards), 10), '}')
		}
		previous = segment
	}
	if depth == 0 || strings.HasSuffix(urlPath, "/") {
		return append(pattern, "/{$}"...)
	}
	return pattern
}

func isAmong(words []string, segment string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return len(word) == len(segment) && strings.EqualFold(word, segment) })
}

// isName reports whether a segment looks like part of a route's name, as items, v2 and resetPassword do.
func isName(segment string) bool {
	if len(segment) > maxNameBytes || slices.ContainsFunc(tokenPrefixes, func(prefix string) bool { return strings.HasPrefix(segment, prefix) }) {
		return false
	}
	words, digits, start := 1, 0, 0
	for i, c := range []byte(segment) {
		isCapital, isDigit := 'A' <= c && c <= 'Z', '0' <= c && c <= '9'
		switch {
		case 'a' <= c && c <= 'z', i == 0 && isCapital:
			continue
		case i == 0, !isCapital && !isDigit && !strings.ContainsRune("-_.", rune(c)):
			return false
		case !isWord(segment[start:i], len(segment)):
			return false
		}
		words++
		start = i
		if !isCapital {
			start++
		}
		if isDigit {
			digits++
		}
	}
	return words <= maxWords && digits <= 1 && isWord(segment[start:], len(segment)) && hasUsualLetters(segment)
}

// hasUsualLetters reports whether a long name is mostly made of the letters that are most common in words.
// They are about 85% of the letters in English, and about half of those in a random token.
func hasUsualLetters(name string) bool {
	const longName, usual = 12, "acdeilmnoprstu-_."
	if len(name) < longName {
		return true
	}
	unusual := 0
	for _, c := range strings.ToLower(name) {
		if !strings.ContainsRune(usual, c) {
			unusual++
		}
	}
	return unusual <= 3
}

// isWord reports whether some letters could be a word in a name of the given length. Random letters have
// fewer vowels than words have, and more of the letters that are rare in words.
func isWord(letters string, nameBytes int) bool {
	if nameBytes <= maxShortBytes || isAmong(abbreviations, letters) {
		return true
	}
	vowels, rare, run, longestRun := 0, 0, 0, 0
	for _, c := range []byte(letters) {
		switch c | 0x20 { // in lower case
		case 'a', 'e', 'i', 'o', 'u', 'y':
			vowels++
			run = 0
			continue
		case 'j', 'k', 'q', 'v', 'w', 'x', 'z':
			rare++
		}
		run++
		longestRun = max(longestRun, run)
	}
	return len(letters) <= maxWordBytes && 5*vowels >= len(letters) && longestRun <= 4 && rare <= 2
}
