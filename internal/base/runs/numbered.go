package runs

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/acctd/acctd/record"
)

// numberedID returns the id in a key that takes the launch's number.
func numberedID(key *record.StepKey, repeat Repeat) *string {
	if repeat == NewStep {
		return &key.Step
	}
	return &key.Run
}

// withNumber shortens a long id, so that the result is a valid id too.
func withNumber(id string, number int) string {
	if number == 1 {
		return id
	}
	return fmt.Sprintf("%.48s-%d", id, number)
}

// numberOf undoes [withNumber], given the id of the first launch. It returns 0 for any other id.
func numberOf(id, first string) int {
	if id == first {
		return 1
	}
	number, err := strconv.Atoi(id[strings.LastIndexByte(id, '-')+1:])
	if err != nil || withNumber(first, number) != id {
		return 0
	}
	return number
}

// findNumber returns the number of the launch of a claim that names its run: the highest that any
// earlier step calls for.
func findNumber(ctx context.Context, claim Claim, earlier Earlier) int {
	number := 1
	query := claim.query()
	if !claim.Reused {
		query.Duplicates = true
		query.Since = claim.LauncherStart
	} else if earlier.Open != nil {
		// A step stays open until it is stored, so reading the open steps first misses none.
		for open := range earlier.Open {
			number = max(number, claim.numberAfter(open.Key, open.Ended))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for stored, err := range earlier.Store.Steps(ctx, query) {
		if err != nil {
			break
		}
		number = max(number, claim.numberAfter(stored.StepKey, stored.State.Final))
	}
	return number
}

// numberAfter returns the least number that the claim's launch can have, given one earlier step. The
// claim joins that step's launch, unless the step is the very one claimed and has ended. The result
// is 0 for a step that has nothing to do with the claim.
func (c Claim) numberAfter(earlier record.StepKey, ended func() bool) int {
	first := *numberedID(&c.Key, c.OnRepeat)
	id := numberedID(&earlier, c.OnRepeat)
	number := numberOf(*id, first)
	*id = first // from here on, earlier is the key that was claimed for that step
	sameRun := earlier.Job == c.Key.Job && earlier.Run == c.Key.Run &&
		earlier.Origin == c.Key.Origin && earlier.UID == c.Key.UID
	if number <= 0 || !sameRun {
		return 0
	}
	if earlier.Step == c.Key.Step && earlier.Attempt == c.Key.Attempt && ended() {
		return number + 1
	}
	return number
}
