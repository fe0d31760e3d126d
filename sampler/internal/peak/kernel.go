package peak

import (
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// kernel holds what differs between kernel builds: some enum values, and the offsets that lead from a
// hook's first argument to a cgroup's id.
type kernel struct {
	anon, shmem int32 // enum node_stat_item
	swapCache   int32 // likewise, or -1 before Linux 5.12
	lruvec      int32 // in mem_cgroup_per_node
	memcg       int32 // in mem_cgroup_per_node
	css         int32 // in mem_cgroup
	serial      int32 // in cgroup_subsys_state
	cgroup      int32 // in cgroup_subsys_state
	level       int32 // in cgroup
	ancestors   int32 // in cgroup
	node        int32 // in cgroup
	id          int32 // in kernfs_node
	ancestorIDs bool  // before Linux 6.1, ancestors holds ids and not pointers
	perNodeArg  bool  // the hooked function takes the mem_cgroup_per_node, not the lruvec in it
}

func readKernel(spec *btf.Spec) (kernel, error) {
	var k kernel
	var err error
	for _, item := range []struct {
		value *int32
		name  string
	}{{&k.anon, "NR_ANON_MAPPED"}, {&k.shmem, "NR_SHMEM"}} {
		*item.value, err = statItem(spec, item.name)
		if err != nil {
			return kernel{}, unsupported(err)
		}
	}
	ancestors := "ancestors"
	if _, err := offset(spec, "cgroup", ancestors); err != nil {
		ancestors, k.ancestorIDs = "ancestor_ids", true
	}
	for _, field := range []struct {
		offset             *int32
		structName, member string
	}{
		{&k.lruvec, "mem_cgroup_per_node", "lruvec"},
		{&k.memcg, "mem_cgroup_per_node", "memcg"},
		{&k.css, "mem_cgroup", "css"},
		{&k.serial, "cgroup_subsys_state", "serial_nr"},
		{&k.level, "cgroup", "level"},
		{&k.cgroup, "cgroup_subsys_state", "cgroup"},
		{&k.node, "cgroup", "kn"},
		{&k.id, "kernfs_node", "id"},
		{&k.ancestors, "cgroup", ancestors},
	} {
		*field.offset, err = offset(spec, field.structName, field.member)
		if err != nil {
			return kernel{}, unsupported(err)
		}
	}
	k.swapCache, _ = statItem(spec, "NR_SWAPCACHE")
	k.perNodeArg = firstArgument(spec, hookedFunction) == "mem_cgroup_per_node"
	return k, nil
}

func unsupported(err error) error {
	return fmt.Errorf("this kernel's memory cgroups are not supported: %w", err)
}

func statItem(spec *btf.Spec, name string) (int32, error) {
	types, _ := spec.AnyTypesByName("node_stat_item")
	for _, typ := range types {
		if items, ok := typ.(*btf.Enum); ok {
			for _, item := range items.Values {
				if item.Name == name {
					return int32(item.Value), nil
				}
			}
		}
	}
	return -1, errors.New("its BTF has no " + name)
}

// offset returns where a member lies in a struct. It allows for
// several structs of one name, which imperfect deduplication leaves in some builds.
func offset(spec *btf.Spec, structName, member string) (int32, error) {
	types, _ := spec.AnyTypesByName(structName)
	for _, typ := range types {
		if at, ok := findMember(typ, member); ok {
			return at, nil
		}
	}
	return 0, fmt.Errorf("its BTF has no %s.%s", structName, member)
}

// findMember also looks inside anonymous members, where vendors put the fields that they backport.
func findMember(typ btf.Type, name string) (int32, bool) {
	var members []btf.Member
	switch typ := typ.(type) {
	case *btf.Struct:
		members = typ.Members
	case *btf.Union:
		members = typ.Members
	}
	for _, m := range members {
		at := int32(m.Offset.Bytes())
		if m.Name == name {
			return at, true
		}
		if m.Name == "" {
			if inner, ok := findMember(m.Type, name); ok {
				return at + inner, true
			}
		}
	}
	return 0, false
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

// registerArguments returns where a kprobe's pt_regs holds the first three arguments.
func registerArguments() (offsets [3]int16, known bool) {
	switch arch := runtime.GOARCH; {
	case arch == "amd64":
		return [3]int16{112, 104, 96}, true // di, si, dx
	case arch == "arm64":
		return [3]int16{0, 8, 16}, true // x0 to x2
	case strings.HasPrefix(arch, "ppc64"):
		return [3]int16{24, 32, 40}, true // r3 to r5
	}
	return offsets, false
}
