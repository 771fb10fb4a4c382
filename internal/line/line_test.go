package line

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// waiter is an entry of the slices that Turns and Seats are compared with.
type waiter struct {
	Rank
	units int64
	place Place[*waiter]
	seat  Seat[*waiter]
}

func randomParty(random *rand.Rand) Party {
	return Party{Headroom: 20 * random.IntN(3), Caller: string(rune('a' + random.IntN(4)))}
}

func countOf(waiters []*waiter, party Party) (n int) {
	for _, w := range waiters {
		if w.Party == party {
			n++
		}
	}
	return n
}

// slowTurns is Turns as a slice that is searched for each question.
type slowTurns struct {
	waiters []*waiter
	turn    map[Party]int64
}

func (s *slowTurns) join(w *waiter) {
	if countOf(s.waiters, w.Party) == 0 {
		s.turn[w.Party] = w.Arrival
	}
	s.waiters = append(s.waiters, w)
}

func (s *slowTurns) leave(w *waiter) {
	s.waiters = slices.DeleteFunc(s.waiters, func(other *waiter) bool { return other == w })
}

func (s *slowTurns) first() *waiter {
	return slices.MinFunc(s.waiters, func(a, b *waiter) int {
		return cmp.Or(a.Headroom-b.Headroom, cmp.Compare(s.turn[a.Party], s.turn[b.Party]), cmp.Compare(a.Arrival, b.Arrival))
	})
}

// servedBefore plays a copy of the line until it is the turn of a newcomer, and returns who went first.
func (s *slowTurns) servedBefore(rank Rank, now int64) (served []*waiter) {
	newcomer, played := &waiter{Rank: rank}, slowTurns{slices.Clone(s.waiters), maps.Clone(s.turn)}
	played.join(newcomer)
	for w := played.first(); w != newcomer; w = played.first() {
		served = append(served, w)
		now++
		played.turn[w.Party] = now
		played.leave(w)
	}
	return served
}

func TestTurnsAgreeWithASlice(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 1))
		var turns Turns[*waiter]
		slow := slowTurns{turn: map[Party]int64{}}
		var elsewhere []Rank // of those who wait in another line, and will come with an old arrival
		for now := int64(1); now <= 300; now++ {
			rank := Rank{randomParty(random), now}
			switch choice := random.IntN(10); {
			case choice == 0:
				elsewhere = append(elsewhere, rank)
			case choice < 6 || len(slow.waiters) == 0:
				if choice < 3 && len(elsewhere) > 0 {
					i := random.IntN(len(elsewhere))
					rank = elsewhere[i]
					elsewhere = slices.Delete(elsewhere, i, i+1)
				}
				checkAhead(t, &turns, &slow, rank, now)
				w := &waiter{Rank: rank, units: 1 + random.Int64N(9)}
				w.place.Waiter = w
				turns.Join(&w.place, rank, w.units)
				slow.join(w)
			case choice < 8:
				w := slow.first()
				turns.EndTurn(&w.place, now)
				turns.Leave(&w.place)
				slow.turn[w.Party] = now
				slow.leave(w)
			default:
				w := slow.waiters[random.IntN(len(slow.waiters))]
				turns.Leave(&w.place)
				slow.leave(w)
			}
			if len(slow.waiters) == 0 {
				require.Nil(t, turns.First(), "seed %d, step %d", seed, now)
				require.Empty(t, turns.flows, "seed %d, step %d", seed, now)
			} else {
				require.Equal(t, slow.first().Rank, turns.First().Waiter.Rank, "seed %d, step %d", seed, now)
			}
		}
	}
}

func checkAhead(t *testing.T, turns *Turns[*waiter], slow *slowTurns, rank Rank, now int64) {
	anyone, higher, equal := turns.Ahead(rank)
	served := slow.servedBefore(rank, now)
	require.Equal(t, len(served) > 0, anyone, "%+v", rank)
	if rank.Arrival != now {
		return
	}
	// Of its equals it counts each caller's first waiter, and all of its own caller's.
	var wantHigher, wantEqual int64
	counted := map[Party]bool{}
	for _, w := range served {
		if w.Headroom < rank.Headroom {
			wantHigher += w.units
		} else if w.Party == rank.Party || !counted[w.Party] {
			wantEqual += w.units
		}
		counted[w.Party] = true
	}
	require.Equal(t, []int64{wantHigher, wantEqual}, []int64{higher, equal}, "%+v", rank)
}

// slowYieldsTo is Seats.YieldsTo on a slice.
func slowYieldsTo(seated []*waiter, newcomer Party) *waiter {
	if len(seated) == 0 {
		return nil
	}
	newest := slices.MaxFunc(seated, func(a, b *waiter) int {
		return cmp.Or(a.Headroom-b.Headroom, cmp.Compare(a.Arrival, b.Arrival))
	})
	if newest.Headroom > newcomer.Headroom {
		return newest
	}
	greediest := slices.MaxFunc(seated, func(a, b *waiter) int {
		return cmp.Or(a.Headroom-b.Headroom, countOf(seated, a.Party)-countOf(seated, b.Party), cmp.Compare(a.Arrival, b.Arrival))
	})
	if greediest.Headroom == newcomer.Headroom && countOf(seated, greediest.Party)-1 >= countOf(seated, newcomer)+1 {
		return greediest
	}
	return nil
}

func TestSeatsAgreeWithASlice(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 2))
		var seats Seats[*waiter]
		var seated []*waiter
		for now := range int64(300) {
			party := randomParty(random)
			want, got := slowYieldsTo(seated, party), seats.YieldsTo(party)
			if want == nil {
				require.Nil(t, got, "seed %d, step %d", seed, now)
			} else {
				require.Same(t, &want.seat, got, "seed %d, step %d", seed, now)
			}
			if len(seated) > random.IntN(5+int(seed)) {
				i := random.IntN(len(seated))
				require.True(t, seated[i].seat.IsTaken())
				seats.Free(&seated[i].seat)
				require.False(t, seated[i].seat.IsTaken())
				seated = slices.Delete(seated, i, i+1)
			} else {
				w := &waiter{Rank: Rank{party, now}}
				seats.Take(&w.seat, w.Rank)
				seated = append(seated, w)
			}
			require.Equal(t, len(seated), seats.Len())
		}
	}
}

func TestOneCallersWaitersGoInOrderOfArrivalHoweverTheyJoin(t *testing.T) {
	var turns Turns[*waiter]
	for _, arrival := range rand.New(rand.NewPCG(1, 3)).Perm(30) {
		w := &waiter{Rank: Rank{Arrival: int64(arrival)}}
		w.place.Waiter = w
		turns.Join(&w.place, w.Rank, 1)
	}
	for arrival := range int64(30) {
		require.Equal(t, arrival, turns.First().Waiter.Arrival)
		turns.Leave(turns.First())
	}
}
