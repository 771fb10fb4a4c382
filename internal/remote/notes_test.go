package remote

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type deadline time.Time

func (d deadline) hasExpired() bool { return !time.Now().Before(time.Time(d)) }

func TestNotesAreBoundedAndExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n notes[deadline]
		held := func() (sum int) {
			for _, list := range n.byKey {
				sum += len(list)
			}
			return sum
		}
		for i := range maxPending + 10 {
			n.add(countKey{id: strconv.Itoa(i / 2)}, deadline(time.Now().Add(time.Second)))
		}
		n.add(countKey{id: "lasting"}, deadline(time.Now().Add(time.Hour)))
		n.prune()
		assert.Equal(t, maxPending, held())

		time.Sleep(pruneEvery)
		n.prune()
		assert.Equal(t, 1, held())

		time.Sleep(time.Hour)
		n.prune()
		assert.Nil(t, n.byKey)
	})
}
