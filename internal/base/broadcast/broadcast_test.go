package broadcast

import "testing"

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestAnnouncementWakesOnlyThoseWhoCameBeforeIt(t *testing.T) {
	var change Change
	change.Announce()
	first, second := change.Next(), change.Next()
	if isClosed(first) {
		t.Fatal("an earlier announcement woke a later waiter")
	}
	change.Announce()
	if !isClosed(first) || !isClosed(second) {
		t.Error("a waiter was not woken")
	}
	if isClosed(change.Next()) {
		t.Error("the next waiter was woken without an announcement")
	}
}
