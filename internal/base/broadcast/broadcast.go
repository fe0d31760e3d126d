// Package broadcast wakes every goroutine that waits for some state to change. Unlike a
// [sync.Cond], it lets a waiter watch a context or a timer at the same time.
package broadcast

import "sync"

// Change announces the changes of some state. The zero value is ready for use.
type Change struct {
	mu   sync.Mutex
	next chan struct{} // nil while nobody waits, so that an announcement then allocates nothing
}

// Next returns a channel that is closed at the next announcement. Take it before you look at the
// state, or a change between the look and the wait is missed.
func (c *Change) Next() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

// Announce wakes all who wait. Call it after every change of the state.
func (c *Change) Announce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}
