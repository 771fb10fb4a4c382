package line

// This file holds a heap whose items can be moved or removed without a search.

// heapOf implements container/heap for items that know their own index.
type heapOf[E any] struct {
	items  []E
	before func(a, b E) bool
	index  func(E) *int
}

func (h *heapOf[E]) Len() int           { return len(h.items) }
func (h *heapOf[E]) Less(i, j int) bool { return h.before(h.items[i], h.items[j]) }

func (h *heapOf[E]) Swap(i, j int) {
	h.items[i], h.items[j] = h.items[j], h.items[i]
	*h.index(h.items[i]), *h.index(h.items[j]) = i, j
}

func (h *heapOf[E]) Push(item any) {
	*h.index(item.(E)) = len(h.items)
	h.items = append(h.items, item.(E))
}

func (h *heapOf[E]) Pop() any {
	last := len(h.items) - 1
	item := h.items[last]
	clear(h.items[last:])
	h.items = h.items[:last]
	return item
}
