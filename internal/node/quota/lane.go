package quota

import (
	"context"
	"sync"
	"time"
)

// Lane shares out the time for one kind of work. Each user has one turn at a time, in the order of
// asking, so a user who asks over a thousand connections gets no more than one who asks over one.
// It is safe for concurrent use, and its fields must not change once it is in use.
type Lane struct {
	// MaxTurn is the time after which a turn ends by itself, so that work which hangs holds up nothing else.
	MaxTurn time.Duration
	// MaxUsers is how many users may have a turn at once. They get one in rotation. Zero means any number.
	MaxUsers int
	// Share returns the part of the time that a user may spend in turns, up to 1. If it is nil, nobody
	// has to rest between turns.
	Share func() float64

	mu       sync.Mutex
	users    map[uint32]*laneUser
	rotation chan struct{} // holds a value for each turn, if MaxUsers is set
}

const (
	// minCharge is the least that a turn counts as. It stands for the reading and writing around the turn.
	minCharge = 500 * time.Microsecond
	// credit is how much rest a user may owe before they must take any. It lets occasional work run at full speed.
	credit = 2 * time.Second
	// maxRest bounds the rest after one turn, which may have been long through no fault of the user's.
	maxRest = time.Second
)

// laneUser is one user's place in a lane.
type laneUser struct {
	turn    chan struct{} // holds a value during the user's turn; Go wakes those who wait for it in order
	present int           // how many have the turn or wait for it; the lane's lock guards it
	paidAt  time.Time     // when past turns are paid for by rest; the lane's lock guards it
}

// Take waits for a turn of the user's, and returns the function that ends it. That may be called more than once.
func (l *Lane) Take(ctx context.Context, uid uint32) (end func(), err error) {
	user := l.join(uid)
	if err := acquire(ctx, user.turn); err != nil {
		l.leave(user, 0)
		return nil, err
	}
	err = l.rest(ctx, user)
	if err == nil && l.rotation != nil {
		err = acquire(ctx, l.rotation)
	}
	if err != nil {
		l.leave(user, 0)
		<-user.turn
		return nil, err
	}
	began := time.Now()
	finish := sync.OnceFunc(func() {
		l.leave(user, max(time.Since(began), minCharge))
		if l.rotation != nil {
			<-l.rotation
		}
		<-user.turn
	})
	overdue := time.AfterFunc(l.MaxTurn, finish)
	return func() {
		overdue.Stop()
		finish()
	}, nil
}

func acquire(ctx context.Context, places chan<- struct{}) error {
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// join counts one more who waits for the user's turn.
func (l *Lane) join(uid uint32) *laneUser {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users == nil {
		l.users = map[uint32]*laneUser{}
		if l.MaxUsers > 0 {
			l.rotation = make(chan struct{}, l.MaxUsers)
		}
	}
	user := l.users[uid]
	if user == nil {
		l.forgetIdleUsers()
		user = &laneUser{turn: make(chan struct{}, 1)}
		l.users[uid] = user
	}
	user.present++
	return user
}

// forgetIdleUsers is called with the lock held.
func (l *Lane) forgetIdleUsers() {
	now := time.Now()
	for uid, user := range l.users {
		if user.present == 0 && !user.paidAt.After(now) {
			delete(l.users, uid)
		}
	}
}

// rest waits until the user owes no more rest than their credit.
func (l *Lane) rest(ctx context.Context, user *laneUser) error {
	l.mu.Lock()
	wait := time.Until(user.paidAt.Add(-credit))
	l.mu.Unlock()
	if wait <= 0 {
		return nil
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// leave undoes join, and charges the user for a turn that has just ended and took so long.
func (l *Lane) leave(user *laneUser, took time.Duration) {
	var price time.Duration
	if l.Share != nil {
		price = min(time.Duration(float64(took)/l.Share()), took+maxRest)
	}
	began := time.Now().Add(-took)
	l.mu.Lock()
	defer l.mu.Unlock()
	user.present--
	if user.paidAt.Before(began) {
		user.paidAt = began
	}
	user.paidAt = user.paidAt.Add(price)
}
