package ratelimittest

// LawNames returns the name of each law that TestLimiter checks.
func LawNames() (names []string) {
	for _, law := range laws {
		names = append(names, law.name)
	}
	return names
}
