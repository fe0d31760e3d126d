package peak

import (
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// candidate is a place at which a program could see memory change.
type candidate struct {
	name   string
	spec   ebpf.ProgramSpec
	target string

	program *ebpf.Program
	ratios  []float64
}

func (c *candidate) attach() (link.Link, error) {
	switch c.spec.Type {
	case ebpf.Kprobe:
		return link.Kprobe(c.target, c.program, nil)
	case ebpf.RawTracepoint:
		return link.AttachRawTracepoint(link.RawTracepointOptions{Name: c.target, Program: c.program})
	default:
		return link.AttachTracing(link.TracingOptions{Program: c.program})
	}
}

// loadCandidates returns those that this kernel has, each with a program that returns at once.
func loadCandidates(b *testing.B) (loaded []*candidate) {
	const change = "mod_memcg_lruvec_state"
	tracepoint := ebpf.ProgramSpec{Type: ebpf.Tracing, AttachType: ebpf.AttachTraceRawTp}
	fentry := ebpf.ProgramSpec{Type: ebpf.Tracing, AttachType: ebpf.AttachTraceFEntry}
	for _, c := range []*candidate{
		{name: "tracepoint", spec: tracepoint, target: change},
		{name: "raw-tracepoint", spec: ebpf.ProgramSpec{Type: ebpf.RawTracepoint}, target: change},
		{name: "fentry", spec: fentry, target: change},
		{name: "kprobe", spec: ebpf.ProgramSpec{Type: ebpf.Kprobe}, target: change},
		{name: "rss_stat", spec: tracepoint, target: "rss_stat"},
	} {
		c.spec.License, c.spec.Instructions = "Dual MIT/GPL", returnAtOnce
		if c.spec.Type == ebpf.Tracing {
			c.spec.AttachTo = c.target
		}
		var attached link.Link
		var err error
		if c.program, err = ebpf.NewProgram(&c.spec); err == nil {
			b.Cleanup(func() { _ = c.program.Close() })
			attached, err = c.attach()
		}
		if err != nil {
			b.Logf("%s: %v", c.name, err)
			continue
		}
		_ = attached.Close()
		loaded = append(loaded, c)
	}
	return loaded
}

// BenchmarkHooks reports how much more CPU time a loop of page faults takes with an empty program at each candidate,
// as the median over the rounds. Use -benchtime 100x or more.
func BenchmarkHooks(b *testing.B) {
	testenv.NeedTracker(b)
	workload := testenv.Workload(b)
	cpu := func(c *candidate) float64 {
		if c != nil {
			attached, err := c.attach()
			if err != nil {
				b.Fatal(err)
			}
			defer attached.Close()
		}
		return float64(timeWith(b, "", nil, exec.Command(workload, faultLoop...)))
	}
	candidates := loadCandidates(b)
	for b.Loop() {
		for _, i := range rand.Perm(len(candidates)) {
			c := candidates[i]
			c.ratios = append(c.ratios, cpu(c)/cpu(nil))
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, c := range candidates {
		slices.Sort(c.ratios)
		b.ReportMetric(100*(c.ratios[len(c.ratios)/2]-1), "%"+c.name)
	}
}
