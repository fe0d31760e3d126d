package gather

import (
	"testing"
	"time"
)

func TestRunningRowsAreRefreshedEverLessOften(t *testing.T) {
	for age, want := range map[time.Duration]time.Duration{
		time.Second: 4 * time.Second, time.Minute: 30 * time.Second,
		time.Hour: 6 * time.Minute, 24 * time.Hour: 10 * time.Minute,
	} {
		if got := refreshAfter(age); got != want {
			t.Errorf("at %v the next refresh is in %v, want %v", age, got, want)
		}
	}
}
