package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// texts returns n strings in a seeded random order. They lie side by side in that order, so that
// the time is the limiter's own and not that of fetching the key.
func texts(n int, text func(i int) string) []string {
	list := make([]string, n)
	for i, j := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
		list[i] = text(j)
	}
	all := strings.Join(list, "")
	for i, s := range list {
		list[i], all = all[:len(s)], all[len(s):]
	}
	return list
}

func ipv4(i int) string { return fmt.Sprintf("%d.%d.%d.%d", 11+i>>24, i>>16&255, i>>8&255, i&255) }

func ipv6(i int) string {
	return fmt.Sprintf("2001:db8:%x:%02x00:1f3:9ab:77c:%x", i>>8, i&255, i&0xfff)
}

// reshuffled returns the keys in another order than that in which they were first seen. Otherwise a
// limiter that allocates for each key would find its state laid out in the order of the calls.
func reshuffled(keys []string) []string {
	return texts(len(keys), func(i int) string { return keys[i] })
}

// cycle returns the call of a worker that goes round keys, starting at a place of its own.
func cycle(keys []string, worker int, use func(key string)) func() {
	at := new(struct {
		i int
		_ [120]byte // keeps two workers' places off one cache line
	})
	at.i = worker * 7919 * (len(keys)/16 + 1) % len(keys)
	return func() {
		use(keys[at.i])
		at.i++
		if at.i == len(keys) {
			at.i = 0
		}
	}
}

func count(n int) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%dM", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%dk", n/1e3)
	}
	return fmt.Sprint(n)
}
