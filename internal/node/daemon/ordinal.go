package daemon

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// ordinalLimit bounds the wait for the store, since a rank is waiting too.
const ordinalLimit = time.Second

// counted returns the id that tells the launches with one key apart.
func counted(key *record.StepKey, repeat wire.Repeat) *string {
	if repeat == wire.NewStep {
		return &key.Step
	}
	return &key.Run
}

func withOrdinal(id string, ordinal int) string {
	if ordinal == 1 {
		return id
	}
	return fmt.Sprintf("%.48s-%d", id, ordinal)
}

// ordinalOf undoes [withOrdinal]. It returns 0 for any other id.
func ordinalOf(id, first string) int {
	if id == first {
		return 1
	}
	ordinal, err := strconv.Atoi(id[strings.LastIndexByte(id, '-')+1:])
	if err != nil || withOrdinal(first, ordinal) != id {
		return 0
	}
	return ordinal
}

// firstOrdinal looks for earlier launches with the same claim.
func (s *Server) firstOrdinal(ctx context.Context, spec gather.StepSpec, claim wire.Launch) int {
	if spec.Run == "" || (claim.OnRepeat == "" && !claim.Reused) {
		return 1
	}
	ordinal, first := 1, *counted(&spec.StepKey, claim.OnRepeat)
	follow := func(earlier record.StepKey, ended func() bool) {
		id := counted(&earlier, claim.OnRepeat)
		n := ordinalOf(*id, first)
		if *id = first; earlier.Job != spec.Job || earlier.Run != spec.Run || earlier.Origin != spec.Origin || earlier.UID != spec.UID {
			return
		}
		if n > 0 && earlier.Step == spec.Step && earlier.Attempt == spec.Attempt && ended() {
			n++
		}
		ordinal = max(ordinal, n)
	}
	query := record.Query{Jobs: []record.Selector{record.Selector(spec.Job)}, UIDs: []uint32{spec.UID}}
	if claim.Reused {
		// The last such launch may not be stored yet. A step is listed until it is, so this order misses none.
		for _, step := range s.gatherer.Steps() {
			open := step.Spec()
			follow(open.StepKey, func() bool { return !open.Owner.Alive() })
		}
	} else { // only this launcher can have made the claim
		age := time.Duration(gather.ProcessNow(0).Ticks-spec.Owner.Ticks+1) * 10 * time.Millisecond
		query.Duplicates, query.Since = true, record.At(time.Now().Add(-age))
	}
	ctx, cancel := context.WithTimeout(ctx, ordinalLimit)
	defer cancel()
	for stored, err := range s.store.Steps(ctx, query) {
		if err != nil {
			break
		}
		follow(stored.StepKey, stored.State.Final)
	}
	return ordinal
}
