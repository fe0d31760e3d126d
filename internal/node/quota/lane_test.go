package quota

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on a simulated clock.

// compete has each user ask for turns of 10 ms over so many connections for a minute, and returns how
// many turns each got. The users' uids count from 0.
func compete(t *testing.T, lane *Lane, connections ...int) []int64 {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	turns := make([]int64, len(connections))
	var all sync.WaitGroup
	for uid, count := range connections {
		for range count {
			all.Go(func() {
				for ctx.Err() == nil {
					if end, err := lane.Take(ctx, uint32(uid)); err == nil {
						atomic.AddInt64(&turns[uid], 1)
						time.Sleep(10 * time.Millisecond)
						end()
					}
				}
			})
		}
	}
	all.Wait()
	return turns
}

func TestConnectionsDoNotAddToAShare(t *testing.T) {
	for name, c := range map[string]struct {
		lane *Lane
		each int64
	}{
		"no rest":            {&Lane{MaxTurn: time.Second}, 6000},
		"one user at a time": {&Lane{MaxTurn: time.Second, MaxUsers: 1}, 2000},
		"a tenth, on credit": {&Lane{MaxTurn: time.Second, Share: func() float64 { return 0.1 }}, 620},
	} {
		synctest.Test(t, func(t *testing.T) {
			for uid, got := range compete(t, c.lane, 1, 10, 1000) {
				if got < c.each-2 || got > c.each+2 {
					t.Errorf("%s: user %d got %d turns, want %d", name, uid, got, c.each)
				}
			}
		})
	}
}

func TestHungTurnEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := &Lane{MaxTurn: time.Second, MaxUsers: 1}
		take := func(uid uint32) (end func(), waited time.Duration) {
			began := time.Now()
			end, err := lane.Take(t.Context(), uid)
			if err != nil {
				t.Fatal(err)
			}
			return end, time.Since(began)
		}
		endHung, _ := take(1)
		_, second := take(1)
		endHung() // this comes late, and must not end the second turn
		endLast, third := take(2)
		endLast()
		if second != time.Second || third != time.Second {
			t.Errorf("the turns behind hung ones came after %v and %v, want 1s each", second, third)
		}
	})
}

func TestLaneForgetsUsersWhoOweNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := &Lane{MaxTurn: time.Second, MaxUsers: 1, Share: func() float64 { return 0.1 }}
		compete(t, lane, 5, 5, 5)
		time.Sleep(credit + maxRest)
		end, err := lane.Take(t.Context(), 9)
		if err != nil {
			t.Fatal(err)
		}
		end()
		if len(lane.users) != 1 {
			t.Errorf("the lane knows %d users, want only the last", len(lane.users))
		}
	})
}
