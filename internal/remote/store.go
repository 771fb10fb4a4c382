package remote

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/internal/memory"
	"github.com/ratelimit/ratelimit/internal/store"
)

// This file holds the store, and reports on its health.

// Mode says who decides while the store cannot.
type Mode int

// The modes. They have the values of each store's OutageMode.
const (
	FallBack Mode = iota
	FailOpen
	FailClosed
)

// Config is how a Store behaves.
type Config struct {
	Name    string // of the kind of store, for the log
	Timeout time.Duration
	Mode    Mode
	HotKeys bool
	Secret  []byte // nil if keys are hashed without one
	// Senders is how many batches are under way to one server at once. With two, the server works while
	// the next is prepared.
	Senders int
	// Unavailable is wrapped by the error of an outage.
	Unavailable error
}

// Validate returns what is wrong with the settings that users make.
func (c *Config) Validate() error {
	const minSecret = 16
	switch {
	case c.Secret != nil && len(c.Secret) < minSecret:
		return fmt.Errorf("the %s store's secret has %d bytes, and needs at least %d", c.Name, len(c.Secret), minSecret)
	case c.Timeout <= 0:
		return fmt.Errorf("the %s timeout %v is not positive", c.Name, c.Timeout)
	case c.Mode < FallBack || c.Mode > FailClosed:
		return fmt.Errorf("the %s outage mode %d is unknown", c.Name, c.Mode)
	}
	return nil
}

// Store is a store.Backend on a Driver. It holds no goroutine while it is idle.
type Store struct {
	Config
	driver Driver
	holder int64    // identifies this process in leases
	hot    *hotKeys // nil if they are turned off
	logger atomic.Pointer[slog.Logger]
	// lead is how far the store's clock is ahead of this machine's.
	lead atomic.Int64

	// mu guards the fields below, and all lanes.
	mu      sync.Mutex
	lanes   map[string]*lane
	down    int             // how many lanes are in an outage
	tables  []*memory.Table // the last known state, with one table for each clock
	dropped int64           // how many write-backs did not fit in a journal
	leases  leases
	open    openCharges
	// logged is closed once the last line about an outage is in the log.
	logged chan struct{}

	writeBacks     notes[*writeBack]
	waitingRefunds int // in all write-backs
	unreported     notes[*unreported]
}

// New returns a store on driver. It sends nothing yet.
func New(driver Driver, config Config) *Store {
	s := &Store{Config: config, driver: driver, holder: 1 + rand.Int64N(1<<52), lanes: make(map[string]*lane)}
	if config.HotKeys {
		s.hot = &hotKeys{seed: maphash.MakeSeed()}
	}
	return s
}

// Check tests that each listed shard can be written to, even during an outage. It calls a list's function
// only after the earlier lists have passed, because their round trips can reveal more shards.
func (s *Store) Check(ctx context.Context, lists ...func() (shards []int)) error {
	// A driver tries a silent store until ctx ends, and the caller's may never do so.
	ctx, cancel := context.WithTimeout(ctx, max(5*time.Second, s.Timeout))
	defer cancel()
	for _, shards := range lists {
		if err := s.try(ctx, shards()); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) try(ctx context.Context, shards []int) error {
	failures := make(chan error, len(shards))
	for _, shard := range shards {
		go func() { // A driver may be slow to notice that ctx has ended.
			failures <- s.driver.Send(ctx, &Batch{Sender: newSenderID(), Sequence: 1, IsTrial: true, TrialShard: shard})
		}()
	}
	for range shards {
		select {
		case err := <-failures:
			if err != nil {
				return s.outageError(err)
			}
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", s.Unavailable, ctx.Err())
		}
	}
	return nil
}

// Remote implements store.Backend.
func (*Store) Remote() bool { return true }

// Bind implements store.Backend.
func (s *Store) Bind(spec *store.Spec) (store.Counter, error) {
	spec.Window = roundUp(spec.Window, int64(s.driver.Tick()))
	spec.Limit = spec.Derive()
	binding, err := s.driver.Bind(spec)
	if err != nil {
		return nil, err
	}
	if spec.Logger != nil {
		s.logger.Store(spec.Logger)
	}
	c := &Counter{store: s, spec: spec, binding: binding, known: s.bindKnown(*spec)}
	if s.hot != nil && spec.Clock == nil {
		c.hot, c.salt = s.hot, maphash.String(s.hot.seed, spec.ID)
	}
	return c, nil
}

// Stats describes the last known state, and tells whether there is an outage.
func (s *Store) Stats() (keys, bytes, evictions int64, outage bool) {
	s.mu.Lock()
	tables, evictions, outage := s.tables, s.dropped, s.down > 0
	s.mu.Unlock()
	for _, table := range tables {
		k, b, e := table.Stats()
		keys, bytes, evictions = keys+k, bytes+b, evictions+e
	}
	return keys, bytes, evictions, outage
}

// Flush gives back the prepaid units, and returns once the store has all that was pending.
// If ctx ends first, the error also tells of any outage.
func (s *Store) Flush(ctx context.Context) error {
	if s.hot != nil {
		s.hot.closeAll()
	}
	poll := time.NewTicker(2 * time.Millisecond)
	defer poll.Stop()
	for {
		isPending, outage := s.sendPending()
		if !isPending {
			return nil
		} else if errors.Is(outage, ErrClosed) {
			return outage
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), outage)
		}
	}
}

// sendPending starts sending the deferred calls, and reports whether any lane still has pending work.
func (s *Store) sendPending() (isPending bool, outage error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.lanes {
		l.addSoon()
		if l.hasPending() {
			isPending, outage = true, errors.Join(outage, l.outage)
		}
	}
	return isPending, outage
}

// laneOf returns the lane of a shard. The caller holds s.mu.
func (s *Store) laneOf(shard int) *lane {
	node := s.driver.Node(shard)
	l := s.lanes[node]
	if l == nil {
		l = &lane{store: s}
		s.lanes[node] = l
	}
	return l
}

// laneOfKey is laneOf for the shard that has key.
func (s *Store) laneOfKey(key *Digest) *lane { return s.laneOf(s.driver.Shard(key)) }

// outageError returns the error that callers get in an outage. Most causes are only quoted and not wrapped,
// so that errors.Is does not take a cancelled send for the caller's own cancellation.
func (s *Store) outageError(cause error) error {
	if _, isMistake := errors.AsType[*Mistake](cause); isMistake || errors.Is(cause, ErrClosed) {
		return fmt.Errorf("%w: %w", s.Unavailable, cause)
	}
	return fmt.Errorf("%w: %s", s.Unavailable, cause.Error())
}

// setOutage marks l as down, or ends its outage if cause is nil. The caller holds s.mu. It must call log, but
// without the lock and where no call waits for it, because the logger may be slow.
func (s *Store) setOutage(l *lane, cause error) (log func()) {
	was, wasDown := l.outage, s.down > 0
	l.outage = cause
	switch {
	case was == nil && cause != nil:
		s.down++
	case was != nil && cause == nil:
		s.down--
	}
	meanwhile := [...]string{FallBack: "limiting in local memory", FailOpen: "admitting all", FailClosed: "refusing all"}[s.Mode]
	mistake, isMistake := errors.AsType[*Mistake](cause)
	_, wasMistake := errors.AsType[*Mistake](was)
	switch {
	case isMistake && !wasMistake:
		return s.logInTurn(slog.LevelError, "cannot be used because of a mistake in the set-up",
			"error", mistake.Cause, "fix", mistake.Fix, "meanwhile", meanwhile)
	case !wasDown:
		return s.logInTurn(slog.LevelWarn, "is unavailable", "meanwhile", meanwhile, "error", cause)
	case s.down == 0:
		return s.logInTurn(slog.LevelInfo, "is back")
	}
	return func() {}
}

// logInTurn returns a function that logs a line about the store after all earlier ones, so that the last line
// tells its present state. The caller holds s.mu.
func (s *Store) logInTurn(level slog.Level, text string, args ...any) (log func()) {
	earlier, logged := s.logged, make(chan struct{})
	s.logged = logged
	return func() {
		defer close(logged)
		if earlier != nil {
			<-earlier
		}
		store.Logger(s.logger.Load()).Log(context.Background(), level, "ratelimit: "+s.Name+" "+text, args...)
	}
}
