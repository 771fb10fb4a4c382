// Package mutant is what rewritten code calls. Each function stands for one operator or statement, and
// behaves like it unless the variable MUTANT holds its id.
//
// If the variable MUTANT_LOG names a file, each id whose mutant would have changed a value is appended
// to it once. A test that logs no such line for a mutant cannot notice that mutant.
package mutant

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"sync/atomic"
)

var (
	active, _ = strconv.Atoi(os.Getenv("MUTANT")) // Ids start at 1.
	log, _    = os.OpenFile(os.Getenv("MUTANT_LOG"), os.O_WRONLY|os.O_APPEND, 0)
	isLogged  [1 << 16]atomic.Bool
)

// On reports whether the mutant is switched on. It is called only where that makes a difference.
func On(id int) bool {
	if log != nil && !isLogged[id].Load() {
		isLogged[id].Store(true)
		fmt.Fprintln(log, id)
	}
	return id == active
}

func pick[T comparable](id int, right, wrong T) T {
	if right != wrong && On(id) {
		return wrong
	}
	return right
}

// True is condition. Its mutant is always true.
func True(id int, condition bool) bool { return pick(id, condition, true) }

// False is condition. Its mutant is always false.
func False(id int, condition bool) bool { return pick(id, condition, false) }

// Not is condition. Its mutant is the opposite.
func Not(id int, condition bool) bool { return pick(id, condition, !condition) }

// Less is a < b. Its mutant is a <= b.
func Less[T cmp.Ordered](id int, a, b T) bool { return pick(id, a < b, a <= b) }

// AtMost is a <= b. Its mutant is a < b.
func AtMost[T cmp.Ordered](id int, a, b T) bool { return pick(id, a <= b, a < b) }

// More is a > b. Its mutant is a >= b.
func More[T cmp.Ordered](id int, a, b T) bool { return Less(id, b, a) }

// AtLeast is a >= b. Its mutant is a > b.
func AtLeast[T cmp.Ordered](id int, a, b T) bool { return AtMost(id, b, a) }

type number interface {
	~int | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float64
}

// Plus is a + b. Its mutant is a, which is off by one if b is 1.
func Plus[T number](id int, a, b T) T { return pick(id, a+b, a) }

// Minus is a - b. Its mutant is a.
func Minus[T number](id int, a, b T) T { return pick(id, a-b, a) }

// Min is min. Its mutant is max.
func Min[T cmp.Ordered](id int, first T, others ...T) T {
	least, most := bounds(first, others)
	return pick(id, least, most)
}

// Max is max. Its mutant is min.
func Max[T cmp.Ordered](id int, first T, others ...T) T {
	least, most := bounds(first, others)
	return pick(id, most, least)
}

func bounds[T cmp.Ordered](first T, others []T) (least, most T) {
	least, most = first, first
	for _, n := range others {
		least, most = min(least, n), max(most, n)
	}
	return least, most
}

// Either returns the function right. Its mutant returns wrong.
func Either[F any](id int, right, wrong F) F {
	if On(id) {
		return wrong
	}
	return right
}

// Assign returns a function that passes on the value that is assigned to a variable. Its mutant keeps
// the old value. With two steps, the new value need only be assignable to the type of the old.
func Assign[T any](id int, old T) func(T) T {
	return func(value T) T {
		if id == active {
			return old
		}
		if log != nil && !isLogged[id].Load() && !isSame(old, value) {
			On(id)
		}
		return value
	}
}

func isSame[T any](a, b T) bool {
	x, y := reflect.ValueOf(&a).Elem(), reflect.ValueOf(&b).Elem()
	return x.IsZero() && y.IsZero() || x.Comparable() && y.Comparable() && x.Equal(y)
}
