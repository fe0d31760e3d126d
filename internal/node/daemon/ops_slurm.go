package daemon

import (
	"context"
	"os"

	"github.com/acctd/acctd/internal/node/slurm"
	"github.com/acctd/acctd/internal/node/wire"
)

// slurmOps are the ops of the Slurm plugin, which runs in slurmstepd.
type slurmOps struct{ backend *slurm.Backend }

func (o *slurmOps) watch(ctx context.Context, c *call) (any, error) {
	report, err := attachedReport(c)
	if err != nil {
		return nil, err
	}
	return o.backend.Watch(ctx, report, slurm.Sender{PID: c.peer.PID, GaveUp: c.conn.HungUp})
}

func (o *slurmOps) revise(_ context.Context, c *call) (any, error) {
	report, err := attachedReport(c)
	if err != nil {
		return nil, err
	}
	return o.backend.Revise(report)
}

func (o *slurmOps) poll(_ context.Context, c *call) (any, error) {
	if err := checkRoot(c); err != nil {
		return nil, err
	}
	var request slurm.PollRequest
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	rows, err := o.backend.Poll(request)
	if err != nil {
		return nil, err
	}
	for row := range rows {
		if err := c.row(row); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (o *slurmOps) end(ctx context.Context, c *call) (any, error) {
	report, err := attachedReport(c)
	if err != nil {
		return nil, err
	}
	return nil, o.backend.End(ctx, report)
}

// checkRoot admits only slurmstepd's user, because the identity and the paths in a report are taken on trust.
func checkRoot(c *call) error {
	if c.peer.UID != 0 {
		return wire.Errorf(wire.Denied, "only root may report Slurm's steps")
	}
	return nil
}

// attachedReport reads the report that root sent with a call. It comes as a file, since it can be far
// longer than a request's line.
func attachedReport(c *call) (*slurm.Report, error) {
	if err := checkRoot(c); err != nil {
		return nil, err
	}
	if len(c.fds) != 1 {
		return nil, wire.Errorf(wire.BadRequest, "the report must come as one descriptor")
	}
	file := os.NewFile(uintptr(c.fds[0]), "report")
	c.fds = nil
	defer file.Close()
	report, err := slurm.ReadReport(file)
	if err != nil {
		return nil, wire.Errorf(wire.BadRequest, "%v", err)
	}
	return report, nil
}
