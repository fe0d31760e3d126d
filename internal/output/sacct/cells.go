package sacct

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/base/users"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// style is how values are written.
type style struct {
	now        time.Time // in the zone of the output
	timeFormat string
	units      scale
	truncate   *window // if set, times are cut to this window
	userNames  *users.Names
}

// cells gives the text of each field for one row.
type cells struct {
	*row
	*style
}

func (c cells) account() string   { return c.Account }
func (c cells) cluster() string   { return c.Cluster }
func (c cells) partition() string { return c.Partition }
func (c cells) name() string      { return c.Name }
func (c cells) uid() string       { return strconv.FormatUint(uint64(c.UID), 10) }
func (c cells) restarts() string  { return strconv.Itoa(c.Attempt - 1) }
func (c cells) cpus() string      { return c.allocated().cpus.String() }
func (c cells) nodeCount() string { return strconv.FormatInt(c.countNodes(), 10) }
func (c cells) nodeList() string  { return hostlist.Fold(c.hosts()) }
func (c cells) jobID() string     { return c.withStep(c.Job) }
func (c cells) jobIDRaw() string  { return c.withStep(cmp.Or(c.JobRaw, c.Job)) }
func (c cells) userCPU() string   { return listing.Figure(c.userUS, cpuClock, "") }
func (c cells) systemCPU() string { return listing.Figure(c.systemUS, cpuClock, "") }
func (c cells) totalCPU() string  { return listing.Figure(c.userUS.Add(c.systemUS), cpuClock, "") }
func (c cells) state() string     { return string(c.slurmState()) }
func (c cells) gid() string       { return c.GID.String() }
func (c cells) group() string     { return cmp.Or(c.Group, c.gid()) }
func (c cells) qos() string       { return c.QOS }
func (c cells) allocTRES() string { return c.tres(c.allocated().memBytes) }
func (c cells) reqTRES() string   { return c.tres(c.requestedBytes()) }
func (c cells) reqMem() string    { return listing.Figure(c.requestedBytes(), c.units.request, "") }

func (c cells) requestedBytes() record.Int { return cmp.Or(c.JobReqMemBytes, c.allocated().memBytes) }

func (c cells) withStep(id string) string {
	if c.isJob() {
		return id
	}
	return id + "." + c.step
}

func (c cells) taskCount() string {
	if c.isJob() {
		return ""
	}
	return strconv.Itoa(c.tasks)
}

func (c cells) user() string {
	if c.User != "" {
		return c.User
	}
	return cmp.Or(c.userNames.Name(c.UID), c.uid())
}

func (c cells) tres(memBytes record.Int) string {
	pairs := []string{"cpu=" + c.cpus()}
	if gpus := c.allocated().gpus; gpus.Or(0) > 0 {
		pairs = append(pairs, "gres/gpu="+gpus.String())
	}
	if bytes, known := memBytes.Get(); known {
		pairs = append(pairs, "mem="+c.units.request(bytes))
	}
	return strings.Join(append(pairs, "node="+c.nodeCount()), ",")
}

func (c cells) exitCode() string {
	endedBySlurm := c.State == record.Cancelled || c.Origin == record.OriginSlurm && (c.State == record.Timeout || c.State == record.Requeued)
	if c.isJob() && endedBySlurm && c.Signal.Known() {
		return "0:0" // the signal is on the steps
	}
	return exitPair(c.Outcome)
}

func (c cells) derivedExitCode() string { return exitPair(c.derived) }

func exitPair(o record.Outcome) string {
	switch {
	case o.State == record.OutOfMemory:
		return "0:125" // Slurm's pseudo-signal
	case o.State != record.Running && !o.Status().Known():
		return ""
	default:
		return fmt.Sprintf("%d:%d", o.ExitCode.Or(0), o.Signal.Or(0))
	}
}

// span returns the start and end to show.
func (c cells) span() (start, end record.Time) {
	start, end = c.Start, c.End
	if w := c.truncate; w != nil {
		start = start.Max(w.since).Min(w.until)
		if end.Known() || c.State == record.Running {
			end = end.Min(w.until)
		}
		if end.Known() {
			end = end.Max(start)
		}
	}
	return start, end
}

func (c cells) start() string {
	start, _ := c.span()
	return c.timeText(start)
}

func (c cells) end() string {
	_, end := c.span()
	return c.timeText(end)
}

func (c cells) submit() string   { return c.queueTime(c.Submit) }
func (c cells) eligible() string { return c.queueTime(c.Eligible) }

// queueTime is the start, for a step and for a job that waited in no queue.
func (c cells) queueTime(ofJob record.Time) string {
	switch {
	case !c.isJob() || c.Origin == record.OriginRun:
		return c.timeText(c.Start)
	case ofJob.Known():
		return c.timeText(ofJob)
	}
	return ""
}

func (c cells) suspendedSeconds() int64 {
	return (c.SuspendedUntil(c.End.Min(record.At(c.now))) + 500) / 1000
}

func (c cells) suspended() string {
	if !c.SuspendedMS.Known() {
		return ""
	}
	return units.Clock(c.suspendedSeconds())
}

// seconds is the difference of whole seconds, so that it agrees with Start and End, less the time suspended.
func (c cells) seconds() record.Int {
	start, end := c.span()
	if c.State == record.Running {
		end = end.Min(record.At(c.now))
	}
	if !start.Known() || !end.Known() {
		return record.Int{}
	}
	return record.Known(max(end.Time().Unix()-start.Time().Unix()-c.suspendedSeconds(), 0))
}

func (c cells) cpuSeconds() record.Int {
	seconds, isKnown := c.seconds().Get()
	if !isKnown {
		return record.Int{}
	}
	return record.Known(seconds * c.allocated().cpus.Or(0))
}

func (c cells) elapsed() string    { return listing.Figure(c.seconds(), units.Clock, "") }
func (c cells) elapsedRaw() string { return c.seconds().String() }
func (c cells) cpuTime() string    { return listing.Figure(c.cpuSeconds(), units.Clock, "") }
func (c cells) cpuTimeRaw() string { return c.cpuSeconds().String() }

const unlimited = "UNLIMITED"

func (c cells) timeLimit() string {
	clock := func(ms int64) string { return units.Clock((ms + 999) / 1000) }
	return listing.Figure(c.TimeLimitMS, clock, unlimited)
}

func (c cells) timeLimitRaw() string {
	minutes := func(ms int64) string { return strconv.FormatInt((ms+59_999)/60_000, 10) }
	return listing.Figure(c.TimeLimitMS, minutes, unlimited)
}

func (c cells) amount(m metric, n int64) string {
	if m == cpu {
		return units.Clock(n / 1e6)
	}
	return c.units.convert(float64(n), 0)
}
