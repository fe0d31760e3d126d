package peak

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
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

// hookedFunction is what the last two hooks attach to. It takes an lruvec, an item and a number of pages.
const hookedFunction = "__mod_memcg_lruvec_state"

func hooks() [3]Hook { return [...]Hook{Tracepoint, Fentry, Kprobe} }

// program returns the name of the hook's program in bpf/tracker.c.
func (h Hook) program() string { return "on_" + string(h) }

// target returns the name, in the kernel's BTF, of what the hook attaches to.
func (h Hook) target() string {
	if h == Tracepoint {
		return "btf_trace_mod_memcg_lruvec_state"
	}
	return hookedFunction
}

func (h Hook) attach(program *ebpf.Program) (link.Link, error) {
	if h == Kprobe {
		return link.Kprobe(hookedFunction, program, nil)
	}
	return link.AttachTracing(link.TracingOptions{Program: program})
}

// canReattach reports whether a program can be attached here again once it has been detached.
func (h Hook) canReattach() bool {
	const linux513 = 5<<16 | 13<<8
	version, _ := features.LinuxVersionCode()
	return h != Kprobe && version >= linux513
}
