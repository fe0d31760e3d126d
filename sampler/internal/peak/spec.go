package peak

// This file fits the compiled programs to the host, before they are loaded.

import (
	"errors"
	"hash/fnv"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/acctd/acctd/internal/base/launchers"
)

// preallocatedEntries is the capacity of the maps for ranks where all their memory is taken at once.
const preallocatedEntries = 4096

// hostSpec returns the programs and maps for one hook. The hook's program gets the tracker's name.
func hostSpec(o Options, name string, h Hook, kernel *btf.Spec) (*ebpf.CollectionSpec, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	for key, program := range spec.Programs {
		switch {
		case key == h.program():
			program.Name = name
		case !o.NoProcesses && slices.Contains(processPrograms(), key):
			program.Name = namePrefix + key[strings.LastIndexByte(key, '_')+1:]
		default:
			delete(spec.Programs, key)
		}
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, err
	}
	spec.Maps[bpfMapSlots].MaxEntries = uint32(cpus)
	spec.Maps[bpfMapEntries].MaxEntries = uint32(o.Capacity)
	if h == Kprobe {
		if err := fitToKprobe(spec); err != nil {
			return nil, err
		}
	}
	if o.NoCompareSwap {
		err = removeCompareSwap(spec)
	}
	return spec, errors.Join(err, setVariables(spec, launchers.NewTable()),
		spec.Variables[bpfVarPageShift].Set(uint32(bits.TrailingZeros(uint(os.Getpagesize())))),
		spec.Variables[bpfVarHookTakesPerNode].Set(firstArgument(kernel, hookedFunction) == "mem_cgroup_per_node"))
}

// fitToKprobe has the maps preallocated, since before Linux 6.1 the kernel warns about a kprobe with any other.
func fitToKprobe(spec *ebpf.CollectionSpec) error {
	for key, m := range spec.Maps {
		if m.Type == ebpf.Hash {
			m.Flags = 0
			if key != bpfMapEntries {
				m.MaxEntries = min(m.MaxEntries, preallocatedEntries)
			}
		}
	}
	var offsets [3]uint32 // of the first three arguments, in pt_regs
	switch arch := runtime.GOARCH; {
	case arch == "amd64":
		offsets = [...]uint32{112, 104, 96} // di, si, dx
	case arch == "arm64":
		offsets = [...]uint32{0, 8, 16} // x0 to x2
	case strings.HasPrefix(arch, "ppc64"):
		offsets = [...]uint32{24, 32, 40} // r3 to r5
	default:
		return errors.New("not supported on " + arch)
	}
	return spec.Variables[bpfVarRegisterOffsets].Set(offsets)
}

// removeCompareSwap is for Linux 5.10, which refuses that instruction even where it is never reached.
func removeCompareSwap(spec *ebpf.CollectionSpec) error {
	for _, program := range spec.Programs {
		for i, instruction := range program.Instructions {
			if instruction.OpCode.AtomicOp() == asm.CmpXchg {
				program.Instructions[i] = asm.Mov.Imm(asm.R0, 0).WithMetadata(instruction.Metadata)
			}
		}
	}
	return spec.Variables[bpfVarHasCompareSwap].Set(false)
}

// setVariables tells the programs which variables of an environment to read, and which make a rank.
func setVariables(spec *ebpf.CollectionSpec, table launchers.Table) error {
	var rules [bpfSizeMAX_NUMBERED]bpfRule
	if len(table.Rules) > len(rules) || len(table.Names) > int(bpfSizeMAX_VARIABLES) {
		return errors.New("the launchers have more variables than the tracker has room for")
	}
	for index, rule := range table.Rules {
		rules[index] = bpfRule{Outside: uint64(rule.Outside), Inside: uint64(rule.Inside)}
	}
	variables := spec.Maps[bpfMapVariables]
	for index, name := range table.Names {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(name))
		variables.Contents = append(variables.Contents, ebpf.MapKV{Key: hash.Sum64(), Value: uint32(index)})
	}
	return errors.Join(spec.Variables[bpfVarRules].Set(rules),
		spec.Variables[bpfVarWrapperVariable].Set(uint32(table.Index(launchers.WrappedVariable))))
}

// firstArgument names the struct that a function's first argument points to, if BTF says.
func firstArgument(spec *btf.Spec, function string) string {
	var fn *btf.Func
	if spec.TypeByName(function, &fn) != nil {
		return ""
	}
	proto, ok := fn.Type.(*btf.FuncProto)
	if !ok || len(proto.Params) == 0 {
		return ""
	}
	pointer, ok := btf.As[*btf.Pointer](proto.Params[0].Type)
	if !ok {
		return ""
	}
	return btf.UnderlyingType(pointer.Target).TypeName()
}
