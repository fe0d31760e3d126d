package hierarchy

import (
	"os"

	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
)

// v1Handle returns containerd's handle on an open v1 directory, confined to that one hierarchy.
// By default the library would act on all of them, and lift a process out of its job's limits.
func v1Handle(file *os.File, r roles) (cgroup1.Cgroup, error) {
	// A subsystem's root is its name below the directory given here, hence the ".." in the path.
	var subsystem cgroup1.Subsystem = cgroup1.NewNamed("/", "hierarchy")
	if r.has(memory) {
		subsystem = cgroup1.NewMemory("/")
	}
	return cgroup1.Load(cgroup1.StaticPath(".."+heldPath(file)),
		cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) { return []cgroup1.Subsystem{subsystem}, nil }))
}

// v2Handle returns containerd's handle on a path below an open v2 directory. Since that directory
// stands in for the mount point, the library writes to none of its ancestors.
func v2Handle(file *os.File, path string) (*cgroup2.Manager, error) {
	return cgroup2.Load(path, cgroup2.WithMountpoint(heldPath(file)))
}

// setMemoryBelow turns the memory controller on or off for the children of a v2 cgroup.
func setMemoryBelow(file *os.File, toggle cgroup2.ControllerToggle) error {
	anyChild, err := v2Handle(file, "/child")
	if err != nil {
		return err
	}
	return anyChild.ToggleControllers([]string{"memory"}, toggle)
}

// moveInto puts a whole process in an open cgroup directory.
func moveInto(file *os.File, r roles, pid int) error {
	if r.has(unified) {
		handle, err := v2Handle(file, "/")
		if err != nil {
			return err
		}
		return handle.AddProc(uint64(pid))
	}
	handle, err := v1Handle(file, r)
	if err != nil {
		return err
	}
	return handle.AddProc(uint64(pid))
}
