package units

import (
	"fmt"
	"time"
)

// MinInterval is the shortest time between polls. There is no longest.
const MinInterval = 10 * time.Millisecond

// CheckInterval returns an error unless tasks can be polled that often.
func CheckInterval(interval time.Duration) error {
	if interval < MinInterval {
		return fmt.Errorf("%v between polls is too short; use %v or more", interval, MinInterval)
	}
	return nil
}
