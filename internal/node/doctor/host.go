package doctor

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/base/pidfd"
	"github.com/acctd/acctd/internal/node/locate"
	"github.com/acctd/acctd/record"
)

// checkHost opens a store and a gatherer as acctd run would, and so reports what a job would get.
func checkHost(ctx context.Context, locator *locate.Locator) []Result {
	if err := pidfd.CheckKernel(); err != nil {
		return []Result{{Subject: "kernel", Detail: err.Error(), Broken: true}}
	}
	options := gather.Options{Dedicated: true, Logger: slog.New(slog.DiscardHandler)}
	records, gatherer, closeStore, err := locator.OpenGatherer(ctx, options)
	if err != nil {
		return []Result{{Subject: "store", Detail: err.Error(), Broken: true}}
	}
	defer closeStore()
	defer gatherer.Close()
	if err := records.Repair(ctx); err != nil { // a job would run on a full disk, but its records would wait
		return []Result{{Subject: "store", Detail: err.Error(), Broken: true}}
	}
	level := gatherer.Level()
	return []Result{
		{Subject: "store", Detail: records.Dir()}, describeCgroups(level), describePeaks(level), describeSampling(level),
	}
}

func describeSampling(level gather.Level) Result {
	result := Result{Subject: "time in MPI", Detail: "sampled; unknown for a program that has MPI linked in statically"}
	if !level.Samples {
		result.Detail = "unknown: " + cmp.Or(level.WhyNoSamples, "this daemon is from a release that does not sample")
		if os.Geteuid() != 0 {
			result.Fix = "it is sampled for root, and on a node that runs 'acctd serve' with sampling on"
		}
	}
	return result
}

func describeCgroups(level gather.Level) Result {
	if len(level.Under) == 0 {
		return Result{Subject: "cgroups", Detail: level.Layout + ", none writable"}
	}
	return Result{Subject: "cgroups", Detail: level.Layout + ", below " + strings.Join(level.Under, " and ")}
}

func describePeaks(level gather.Level) Result {
	result := Result{Subject: "peak memory", Detail: fmt.Sprintf("%s: %s", level.Source, level.Reason), Fix: level.Fix}
	switch level.Source {
	case record.Estimate:
		result.Fix = "'acctd run' gets exact peaks as root, or on a node that runs 'acctd serve'"
	case record.Exact:
		result.Detail = "exact, tracked in the kernel; hook: " + level.Hook
		if !level.FindsRanks {
			result.Detail += "; this kernel cannot follow processes, so the ranks inside a task are found in /proc"
		}
		if !level.Pinned {
			result.Detail += "; without a BPF filesystem at /sys/fs/bpf, a crash or restart leaves estimates"
		}
	}
	return result
}
