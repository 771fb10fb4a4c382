// Package header writes and reads rate-limit headers. It writes the dialects of the IETF drafts and
// the legacy one. It reads those and the variants of well-known APIs, and takes what is malformed
// as absent.
package header
