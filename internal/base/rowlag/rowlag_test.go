package rowlag

import (
	"testing"
	"time"
)

func TestRowsAreRefreshedEverLessOften(t *testing.T) {
	for age, want := range map[time.Duration]time.Duration{
		time.Second: 4 * time.Second, time.Minute: 30 * time.Second,
		time.Hour: 6 * time.Minute, 24 * time.Hour: 10 * time.Minute,
	} {
		if got := RefreshAfter(age); got != want {
			t.Errorf("at %v the next refresh is in %v, want %v", age, got, want)
		}
	}
}

func TestReadersAllowForWhatTheWriterDoes(t *testing.T) {
	for written := time.Second; written < 24*time.Hour; written += time.Second {
		lag := RefreshAfter(written)
		allowed := Most(written+lag) - transit
		if lag > allowed || allowed > max(lag, earlyRefresh) {
			t.Fatalf("a row written at %v stands for %v, and readers allow for %v", written, lag, allowed)
		}
	}
}
