package peak

import (
	"fmt"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// Hook is a way to see a memory cgroup's counters change.
type Hook string

// The hooks, from cheapest to costliest.
const (
	Tracepoint Hook = "tracepoint"
	Fentry     Hook = "fentry"
	Kprobe     Hook = "kprobe"
)

const (
	hookedTracepoint = "mod_memcg_lruvec_state"   // (memcg, item, pages)
	hookedFunction   = "__mod_memcg_lruvec_state" // (lruvec, item, pages)
)

func hooks() [3]Hook { return [...]Hook{Tracepoint, Fentry, Kprobe} }

// arguments returns where the program's context holds the hook's three arguments.
func (h Hook) arguments() [3]int16 {
	if h == Kprobe {
		offsets, _ := registerArguments()
		return offsets
	}
	return [3]int16{0, 8, 16}
}

func (h Hook) programSpec() (*ebpf.ProgramSpec, error) {
	// The kernel lets only GPL-compatible programs read its memory.
	spec := &ebpf.ProgramSpec{Type: ebpf.Tracing, License: "Dual MIT/GPL"}
	switch h {
	case Tracepoint:
		spec.AttachType, spec.AttachTo = ebpf.AttachTraceRawTp, hookedTracepoint
	case Fentry:
		spec.AttachType, spec.AttachTo = ebpf.AttachTraceFEntry, hookedFunction
	case Kprobe:
		if _, known := registerArguments(); !known {
			return nil, fmt.Errorf("not supported on %s", runtime.GOARCH)
		}
		spec.Type = ebpf.Kprobe
	}
	return spec, nil
}

func (h Hook) attach(program *ebpf.Program) (link.Link, error) {
	if h == Kprobe {
		return link.Kprobe(hookedFunction, program, nil)
	}
	return link.AttachTracing(link.TracingOptions{Program: program})
}
