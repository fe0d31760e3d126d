package daemon

import "sync"

// tally counts what each user holds.
type tally struct {
	mu    sync.Mutex
	byUID map[uint32]int
	total int
}

// take counts one more for uid, unless that would pass the limit. Root has none.
func (t *tally) take(uid uint32, limit int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if uid != 0 && t.byUID[uid] >= limit {
		return false
	}
	if t.byUID == nil {
		t.byUID = map[uint32]int{}
	}
	t.byUID[uid]++
	t.total++
	return true
}

func (t *tally) give(uid uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total--
	if t.byUID[uid]--; t.byUID[uid] == 0 {
		delete(t.byUID, uid)
	}
}

func (t *tally) sum() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

func (t *tally) of(uid uint32) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byUID[uid]
}
