package policy

// This file bounds a file's size, so that none takes more than a second or 200 MiB to be refused.

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	maxFileBytes  = 8 << 20 // also with its aliases written out
	maxValueBytes = 16 << 10
	maxDepth      = 16

	// maxEntries bounds the items of lists and the fields of mappings, also with aliases written out.
	// What takes more time or memory to decode counts as several.
	maxEntries      = 375_000
	entriesOfLimit  = 25 // Each loads its own time zone.
	entriesOfSize   = 6  // that a plan or an exception gives a limit
	entriesOfMoment = 8
	// Text that is parsed counts as an entry for each bytesInEntry beyond freeBytes.
	freeBytes, bytesInEntry = 64, 8
	// stepsInEntry is how many segments ServeMux compares in the time of one entry.
	stepsInEntry = 200
)

var (
	errTooLarge = fmt.Errorf("the file has more than %d entries", maxEntries)
	errTooDeep  = fmt.Errorf("nested more than %d deep", maxDepth)
)

// measure counts n with its aliases written out, and fails if that is too much.
func (d *document) measure(n *yaml.Node, depth int) {
	line := n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	d.bytes += len(n.Value) + 1
	if n.Kind == yaml.MappingNode {
		d.entries += len(n.Content) / 2
	} else {
		d.entries += len(n.Content)
	}
	switch {
	case depth == 0:
		d.fail(line, "%v, or an alias contains itself", errTooDeep)
	case d.bytes > maxFileBytes:
		d.fail(line, "with its aliases written out the file is larger than %d MiB", maxFileBytes>>20)
	case d.entries > maxEntries:
		d.fail(line, "with its aliases written out %v", errTooLarge)
	case len(n.Value) > maxValueBytes:
		d.fail(line, "expected a value of at most %d KiB", maxValueBytes>>10)
	case n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!"):
		d.fail(line, "expected a value without a tag: quote text that starts with !")
	}
	for i := 0; i < len(n.Content) && d.err == nil; i++ {
		d.measure(n.Content[i], depth-1)
	}
}

// countAs counts v as so many more entries, for the work that it takes.
func (v value) countAs(entries int) {
	v.doc.entries += entries
	if v.doc.entries > maxEntries {
		v.fail("%v, where a limit, a rate or a route counts as several", errTooLarge)
	}
}

// crowding estimates the work of ServeMux's check for conflicts, which can grow with the square of the
// routes. It compares a pattern with every subtree, and with those that could match its rarest segment.
type crowding struct {
	subtrees, segments int
	sharing            map[placedSegment]int
}

// placedSegment is a pattern's segment at an index. A wildcard has no text.
type placedSegment struct {
	index int
	text  string
}

// add returns as how many entries r counts.
func (c *crowding) add(r *route) (entries int) {
	if c.sharing == nil {
		c.sharing = make(map[placedSegment]int)
	}
	rivals := c.segments
	for i, text := range r.segments {
		if text != "" {
			rivals = min(rivals, c.sharing[placedSegment{i, text}]+c.sharing[placedSegment{index: i}])
		}
		c.sharing[placedSegment{i, text}]++
	}
	const stepsToStart = 2
	steps := int64(rivals+c.subtrees) * int64(len(r.segments)+stepsToStart)
	c.segments += len(r.segments)
	if isSubtree(r.pattern) {
		c.subtrees++
	}
	return len(r.segments) + int(steps/stepsInEntry)
}
