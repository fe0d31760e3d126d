package metrics

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

const perSecond = 1e6 // microseconds

// liveMetrics implements [prometheus.Collector].
type liveMetrics struct{ Source }

// Describe says nothing, since steps come and go.
func (liveMetrics) Describe(chan<- *prometheus.Desc) {}

func (c liveMetrics) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	all := scrape{out: out, descs: map[string]*prometheus.Desc{}, figures: record.Figures()}
	all.health(c.Status(ctx))
	perTask := c.PerTask()
	for _, live := range c.Live() {
		step := &live.Step
		// Prometheus sets the label "job" itself. Any user may claim any job and step id, so only the
		// record's id keeps the series of two steps apart.
		names := []string{"job_id", "step", "uid", "user", "origin", "id"}
		uid := strconv.FormatUint(uint64(step.UID), 10)
		claims := []string{step.Job, step.Step, uid, strings.ToValidUTF8(step.User, "?"), string(step.Origin)}
		of := series{all, "acctd_step_", names, append(slices.Clip(claims), step.ID)}
		of.usage(&step.Usage, &live.Now)
		of.add("tasks", "Tasks that are running.", record.Known(int64(len(live.Tasks))), 1)
		of.add("memory_limit_bytes", "The limit that was asked for.", step.MemLimitBytes, 1)
		of.add("start_time_seconds", "When the step began.", step.Start.UnixMilli(), 1e3)
		if perTask {
			for _, task := range live.Tasks {
				values := append(slices.Clip(claims), task.Task.ID, task.Task.Rank.String())
				series{all, "acctd_task_", append(names, "rank"), values}.usage(&task.Task.Usage, &task.Now)
			}
		}
	}
}

// scrape is one answer that is being put together.
type scrape struct {
	out     chan<- prometheus.Metric
	descs   map[string]*prometheus.Desc
	figures []record.Figure
}

// series is a prefix and labels that several metrics share.
type series struct {
	scrape
	prefix        string
	names, values []string
}

// add leaves out a figure that is unknown.
func (s series) add(name, help string, figure record.Int, perUnit float64) {
	value, known := figure.Get()
	if !known {
		return
	}
	name = s.prefix + name
	if s.descs[name] == nil {
		s.descs[name] = prometheus.NewDesc(name, help, s.names, nil)
	}
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	if metric, err := prometheus.NewConstMetric(s.descs[name], kind, float64(value)/perUnit, s.values...); err == nil {
		s.out <- metric
	}
}

// usage adds every figure: a gauge from the last sample, and the others from the record.
func (s series) usage(u *record.Usage, now *record.Sample) {
	for i := range s.figures {
		f := &s.figures[i]
		value := f.InUsage(u)
		if value == nil {
			value = f.InSample(now)
		}
		perUnit := 1.0
		if f.Unit == record.UnitMicroseconds {
			perUnit = perSecond
		}
		s.add(Name(f), f.Help, *value, perUnit)
	}
}

// Name returns what follows acctd_step_ and acctd_task_ in the names of a figure's metrics. As
// Prometheus asks, times are in seconds and a counter's name ends in _total.
func Name(f *record.Figure) string {
	if f.Metric != "" {
		return f.Metric
	}
	name := f.Key
	if f.Unit == record.UnitMicroseconds {
		name = strings.TrimSuffix(name, "_us") + "_seconds"
	}
	if f.Kind == record.KindCounter {
		name += "_total"
	}
	return name
}

func (s scrape) health(status wire.Status) {
	count := func(n int) record.Int { return record.Known(int64(n)) }
	flag := func(text string) record.Int { return count(min(len(text), 1)) }
	identity := series{
		s, "acctd_", []string{"version", "cluster", "node", "peak"},
		[]string{status.Version, status.Cluster, status.Node, string(status.Level.Source)},
	}
	identity.add("info", "Who is gathering, and the best source of peaks that it has.", count(1), 1)
	own := series{scrape: s, prefix: "acctd_"}
	own.add("steps", "Steps that have not ended.", count(status.Steps), 1)
	own.add("tasks", "Tasks whose final record is not yet stored.", count(status.Tasks), 1)
	own.add("accepted_tasks_total", "Tasks that acctd exec and acctd run handed over.",
		record.Known(status.AcceptedTasks), 1)
	own.add("poll_duration_seconds", "How long the last poll of all tasks took.",
		record.Known(status.PollUS), perSecond)
	own.add("missed_final_polls_total", "Final polls that did not return in time.",
		record.Known(status.MissedFinalPolls), 1)
	own.add("dropped_samples_total", "Samples that were dropped while the store refused commits.",
		record.Known(status.DroppedSamples), 1)
	own.add("stuck_steps", "Steps that have ended, and whose cgroups cannot be removed yet.",
		count(status.StuckSteps), 1)
	own.add("dying_cgroups", "Removed v2 cgroups that the kernel still holds, on the whole host.",
		status.DyingCgroups, 1)
	own.add("store_failing", "1 while records cannot be stored.", flag(status.CommitError), 1)
	own.add("reload_failed", "1 if the last reload was refused.", flag(status.ReloadError), 1)
	own.add("connections", "Open connections to the socket.", count(status.Connections), 1)
	own.add("refused_requests_total", "Requests that were answered with an error.",
		record.Known(status.RefusedRequests), 1)
	for _, loss := range status.Losses {
		of := series{s, "acctd_", []string{"kind"}, []string{string(loss.Kind)}}
		of.add("losses_total", "Times that the node has lost something.", record.Known(loss.Times), 1)
		of.add("lost_items_total", "Records, samples or tasks that those losses are known to have cost.", loss.Items, 1)
	}
	for _, sink := range status.Sinks {
		of := series{s, "acctd_sink_", []string{"sink", "unit"}, []string{sink.Name, sink.Unit}}
		of.add("backlog", "Records or samples that wait for delivery.", sink.Backlog, 1)
		of.add("set_aside_total", "Records or samples that the server refused for good.", sink.SetAside, 1)
		of.add("dropped_total", "Samples that were lost to the limit on the backlog.", sink.Dropped, 1)
		of.add("failing", "1 while delivery fails.", flag(sink.Error), 1)
	}
}
