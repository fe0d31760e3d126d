package procfile

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

// maxCgroupDepth is how many cgroups above a process are listed.
const maxCgroupDepth = 32

// CgroupDirs returns the directories of a process's cgroup and of those above it, in the hierarchy that has a
// controller. It takes the hierarchies to be mounted in the usual places. There are none if the process is gone.
func CgroupDirs(pid int, controller string) (dirs []string, isV1 bool) {
	text, _ := Read(strconv.Itoa(pid) + "/cgroup")
	mount, cgroup := "/sys/fs/cgroup", ""
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		if slices.Contains(strings.Split(fields[1], ","), controller) {
			mount, cgroup, isV1 = mount+"/"+controller, fields[2], true
			break
		}
		if fields[1] == "" {
			cgroup = fields[2]
		}
	}
	if cgroup == "" {
		return nil, false
	}
	for cgroup = path.Clean("/" + cgroup); len(dirs) < maxCgroupDepth; cgroup = path.Dir(cgroup) {
		dirs = append(dirs, path.Join(mount, cgroup))
		if cgroup == "/" {
			break
		}
	}
	return dirs, isV1
}
