package line

// This file holds an intrusive linked list.

// links connects an element to its neighbours. It is a field of the element, which saves an allocation.
type links[E any] struct{ previous, next *E }

// linked is a pointer to an element that has links.
type linked[E any] interface {
	*E
	links() *links[E]
}

// list is a doubly linked list. The zero value is empty.
type list[E any, P linked[E]] struct {
	front, back *E
	length      int
}

// insertAfter puts e behind previous, or at the front if that is nil.
func (l *list[E, P]) insertAfter(e, previous *E) {
	toNext := l.pointerAfter(previous)
	*P(e).links() = links[E]{previous, *toNext}
	*l.pointerBefore(*toNext) = e
	*toNext = e
	l.length++
}

func (l *list[E, P]) remove(e *E) {
	own := P(e).links()
	*l.pointerAfter(own.previous), *l.pointerBefore(own.next) = own.next, own.previous
	*own = links[E]{}
	l.length--
}

// pointerAfter returns the link that leads forward from e, or to the front if e is nil.
func (l *list[E, P]) pointerAfter(e *E) **E {
	if e == nil {
		return &l.front
	}
	return &P(e).links().next
}

// pointerBefore returns the link that leads back from e, or to the back if e is nil.
func (l *list[E, P]) pointerBefore(e *E) **E {
	if e == nil {
		return &l.back
	}
	return &P(e).links().previous
}
