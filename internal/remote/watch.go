package remote

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

// This file tells a silent store from a process that is too busy to listen.
//
// A timer that runs out says nothing by itself: the reply may be there, with no CPU free to read it.
// So the timeout is cut into slices. After each slice the watch waits for a CPU, as the reader must.
// If that wait is long, the slice counts as half a slice, however long it really took. So in a busy process
// the reader gets fifty turns on a CPU before an outage starts, and in a calm one the store gets the timeout.

const (
	slicesInTimeout = 25
	// maxProgress bounds how many handshake steps can restart the timeout. A stalled server still
	// accepts connections, which a client with a short timeout of its own would open for ever.
	maxProgress = 8
	// maxCrowded bounds how long waiting behind other work can keep restarting it.
	maxCrowded = 30 * time.Second
)

// watch is the timeout of one flight.
type watch struct {
	lane      *lane
	flight    *flight
	timer     atomic.Pointer[time.Timer]
	isStopped atomic.Bool

	start, sliceStart time.Time
	turnover, waits   int64
	silence           time.Duration
	progress          int32
}

// watch fails f if the store stays silent for the timeout, of which silence has passed already.
func (l *lane) watch(f *flight, silence time.Duration) *watch {
	w := &watch{lane: l, flight: f, start: time.Now(), silence: silence, progress: f.progress.Load()}
	w.startSlice()
	return w
}

func (w *watch) slice() time.Duration { return max(w.lane.store.Timeout/slicesInTimeout, 1) }

func (w *watch) startSlice() {
	w.sliceStart = time.Now()
	w.timer.Store(time.AfterFunc(w.slice(), w.endSlice))
}

func (w *watch) endSlice() {
	runtime.Gosched()
	if w.isStopped.Load() {
		return
	}
	slice, timeout := w.slice(), w.lane.store.Timeout
	took, progress := time.Since(w.sliceStart), min(w.flight.progress.Load(), maxProgress)
	turnover, waits := w.lane.store.driver.Turnover(w.flight.shard()), w.flight.waits.Load()
	isCrowded := turnover != 0 && turnover != w.turnover || waits != w.waits
	switch {
	case isCrowded && time.Since(w.start) < maxCrowded:
		w.turnover, w.waits, w.silence = turnover, waits, 0
	case progress > w.progress:
		w.progress, w.silence = progress, 0
	case took < slice+max(slice, 2*time.Millisecond):
		w.silence += took
	default:
		w.silence += slice / 2
	}
	if w.silence < timeout-slice { // The last slice is left for the fallback's decision.
		w.startSlice()
		return
	}
	cause := fmt.Errorf("no answer within %v", timeout)
	if trouble := w.flight.trouble.Load(); trouble != nil {
		cause = fmt.Errorf("%w: %w", cause, *trouble)
	}
	w.lane.fail(w.flight, cause)
}

func (w *watch) stop() {
	w.isStopped.Store(true)
	w.timer.Load().Stop()
}
