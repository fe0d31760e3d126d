package gather

import (
	"strconv"
	"testing"
	"time"
)

func TestNewJobIDsAreDistinctIntegersInOrderOfTime(t *testing.T) {
	before := time.Now().Unix()
	seen := map[int64]bool{}
	for range 10 {
		id, err := strconv.ParseInt(NewJobID(), 10, 64)
		if second := id / 1e9; err != nil || seen[id] || second < before || second > time.Now().Unix() {
			t.Fatalf("got %d, %v, after %v", id, err, seen)
		}
		seen[id] = true
	}
}
