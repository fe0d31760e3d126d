// Package quota keeps any one user from exhausting the daemon for the others. A [Counter] counts how many
// of one thing, such as connections or tasks, each user holds, and a [Lane] shares out the daemon's time.
package quota

import (
	"math"
	"sync"
)

// Unlimited is a limit that nobody reaches.
const Unlimited = math.MaxInt

// Counter counts one kind of thing by uid. Its zero value is ready, and it is safe for concurrent use.
// The limit comes with each call, because a reload can change it.
type Counter struct {
	mu    sync.Mutex
	byUID map[uint32]int
	total int
}

// Take counts one more for uid, unless that would pass the limit. Root has no limit.
func (c *Counter) Take(uid uint32, limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasRoom(uid, 1, limit) {
		return false
	}
	if c.byUID == nil {
		c.byUID = map[uint32]int{}
	}
	c.byUID[uid]++
	c.total++
	return true
}

// Release undoes one successful [Counter.Take].
func (c *Counter) Release(uid uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total--
	c.byUID[uid]--
	if c.byUID[uid] == 0 {
		delete(c.byUID, uid)
	}
}

// HasRoom reports whether uid could take so many more at this moment. It reserves nothing.
func (c *Counter) HasRoom(uid uint32, more, limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hasRoom(uid, more, limit)
}

func (c *Counter) hasRoom(uid uint32, more, limit int) bool {
	return uid == 0 || more <= limit-c.byUID[uid]
}

// Total returns how many all users hold together.
func (c *Counter) Total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.total
}
