package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
)

// diagnosis is one line of "acctd doctor".
type diagnosis struct {
	subject string
	detail  string
	fix     string // what would improve it, if anything
	broken  bool   // it does not work at all, as opposed to less well than it could
}

func newDoctor(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say how well this host can measure, why, and how to do better",
		Long: `Say how well this host can measure, why, and how to do better.

The exit status is 1 if something is broken. A lower level of measurement is not.`,
		Example: "  acctd doctor\n  acctd doctor --config /etc/acctd/acctd.toml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := g.config(); err != nil {
				return err
			}
			broken := false
			for _, check := range []func(context.Context, *globals) []diagnosis{
				diagnoseHost,
				diagnoseDaemon,
				diagnoseSinks,
				diagnoseSlurm,
			} {
				for _, d := range check(cmd.Context(), g) {
					d.print(cmd.OutOrStdout())
					broken = broken || d.broken
				}
			}
			if broken {
				return exitError{status: 1}
			}
			return nil
		},
	}
}

func (d diagnosis) print(w io.Writer) {
	verdict := "ok"
	if d.broken {
		verdict = "FAIL"
	} else if d.fix != "" {
		verdict = "note"
	}
	fmt.Fprintf(w, "%-4s  %-12s %s\n", verdict, listing.Text(d.subject), listing.Text(d.detail))
	if d.fix != "" {
		fmt.Fprintf(w, "%-18s fix: %s\n", "", listing.Text(d.fix))
	}
}

// diagnoseHost opens what "acctd run" would, and so reports what a job would get.
func diagnoseHost(ctx context.Context, g *globals) []diagnosis {
	records, gatherer, err := g.openGatherer(ctx, io.Discard, gather.Options{Dedicated: true})
	if err != nil {
		return []diagnosis{{subject: "store", detail: err.Error(), broken: true}}
	}
	defer records.Close()
	defer gatherer.Close()
	level := gatherer.Level()
	cgroups := diagnosis{subject: "cgroups", detail: level.Layout + ", none writable"}
	if len(level.Under) > 0 {
		cgroups.detail = level.Layout + ", below " + strings.Join(level.Under, " and ")
	}
	peak := diagnosis{subject: "peak memory", detail: fmt.Sprintf("%s: %s", level.Source, level.Reason), fix: level.Fix}
	if level.Source == record.Estimate {
		peak.fix = "'acctd run' gets exact peaks as root, or on a node that runs 'acctd serve'"
	}
	if level.Source == record.Exact {
		peak.detail = "exact, tracked in the kernel; hook: " + level.Hook
		if !level.Pinned {
			peak.detail += "; without a BPF filesystem at /sys/fs/bpf, a crash or restart leaves estimates"
		}
	}
	return []diagnosis{{subject: "store", detail: records.Dir()}, cgroups, peak}
}
