// Package rowlag says how far the stored row of a running task may be behind. The collector refreshes rows
// by this rule, and whatever reads them allows for it.
package rowlag

import "time"

// A row is refreshed after earlyRefresh, or else after a tenth of its step's age, up to maxRefresh. Every
// refresh is also an update in the cluster's database.
const (
	earlyRefresh = 30 * time.Second
	maxRefresh   = 10 * time.Minute
	agePerWait   = 10
	// transit allows for the commit of a row and its delivery to a sink that is up.
	transit = 5 * time.Second
)

// RefreshAfter returns the time to the next refresh of the rows of a step of the given age.
func RefreshAfter(age time.Duration) time.Duration {
	return min(4*age, max(earlyRefresh, age/agePerWait), maxRefresh)
}

// Most returns how far the rows of a step that now has the given age can be behind its last poll.
func Most(age time.Duration) time.Duration {
	// The wait was chosen at the last refresh, when the step was younger by that wait.
	return min(max(earlyRefresh, age/(agePerWait+1)), maxRefresh) + transit
}
