package daemon

import (
	"cmp"
	"fmt"
	"math"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

// claim returns a step's description from what its caller says and what the daemon knows.
func (s *Server) claim(c *call, origin record.Origin, key record.StepKey, request record.Request) (gather.StepSpec, error) {
	key.UID, key.Origin, key.Attempt, key.Step = c.peer.UID, origin, cmp.Or(key.Attempt, 1), cmp.Or(key.Step, "0")
	err := cmp.Or(record.CheckID("job id", key.Job), record.CheckID("step id", key.Step), record.CheckID("run", cmp.Or(key.Run, "1")))
	if key.Attempt < 1 || key.Attempt > math.MaxInt32 {
		err = fmt.Errorf("attempt %d must be from 1 to %d", key.Attempt, math.MaxInt32)
	}
	if min(request.MemLimitBytes.Or(0), request.TimeLimitMS.Or(0), request.CPUs.Or(0)) < 0 {
		err = fmt.Errorf("a limit is negative")
	}
	for _, text := range []string{request.Name, request.JobName, request.JobRaw, request.Account, request.Partition} {
		if len(text) > 3*wire.MaxText { // JSON makes three bytes of each that is not UTF-8
			err = fmt.Errorf("%.20q is longer than %d bytes", text, wire.MaxText)
		}
	}
	if err != nil {
		return gather.StepSpec{}, wire.Errorf(wire.BadRequest, "%v", err)
	}
	request.User = s.users.name(c.peer.UID)
	return gather.StepSpec{StepKey: key, Request: request}, nil
}

func checkRank(rank record.Int) error {
	if n := rank.Or(0); n < 0 || n > math.MaxInt32 {
		return wire.Errorf(wire.BadRequest, "rank %d must be from 0 to %d", n, math.MaxInt32)
	}
	return nil
}
