package ratelimit

// This file passes values from the middleware to the handler, in the request's context.

import (
	"context"
	"net/http"
)

// note is a context that adds one value. The note of an inner middleware does not hide those of the outer ones.
type note[T any] struct {
	context.Context
	value T
}

type noteKey[T any] struct{}

func (n *note[T]) Value(key any) any {
	if _, isOwn := key.(noteKey[T]); isOwn {
		return n
	}
	return n.Context.Value(key)
}

// withNote returns a copy of r whose context has a note, and the note's value for the caller to set.
// One allocation holds both.
func withNote[T any](r *http.Request) (*http.Request, *T) {
	both := new(struct {
		note    note[T]
		request http.Request
	})
	both.note.Context = r.Context()
	both.request = *r.WithContext(&both.note)
	return &both.request, &both.note.value
}

// noteIn returns the innermost note of a type in ctx, or nil.
func noteIn[T any](ctx context.Context) *note[T] {
	n, _ := ctx.Value(noteKey[T]{}).(*note[T])
	return n
}

// outer returns the note of the same type that the middleware around n's has added, or nil.
func (n *note[T]) outer() *note[T] { return noteIn[T](n.Context) }
