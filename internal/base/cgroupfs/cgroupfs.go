// Package cgroupfs lists the mounts of cgroup hierarchies, in the order in which to try them.
//
// A hierarchy is often mounted more than once: in a chroot, in the image of a container, or for a monitoring agent.
// Such a mount may be read-only, show only a subtree, lie under another one, or go away. The choice rests on the
// mount table alone, since the path to a mount may lead through a file system that hangs.
package cgroupfs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// usualPlace is where every distribution mounts its hierarchies.
const usualPlace = "/sys/fs/cgroup"

// Mounts returns the cgroup mounts that this process can reach, the best first.
func Mounts() ([]*procfs.MountInfo, error) {
	table, err := procfs.GetMounts()
	if err != nil {
		return nil, fmt.Errorf("reading the mount table: %w", err)
	}
	return usable(table), nil
}

func usable(table []*procfs.MountInfo) []*procfs.MountInfo {
	var mounts []*procfs.MountInfo
	for _, m := range table {
		if (m.FSType == "cgroup" || m.FSType == "cgroup2") && !covered(m, table) {
			plain := *m
			plain.MountPoint, plain.Root = unescape(m.MountPoint), unescape(m.Root)
			mounts = append(mounts, &plain)
		}
	}
	slices.SortStableFunc(mounts, func(a, b *procfs.MountInfo) int {
		return cmp.Or(
			falseFirst(readOnly(a), readOnly(b)),
			falseFirst(!within(a.MountPoint, usualPlace), !within(b.MountPoint, usualPlace)),
			falseFirst(a.Root != "/", b.Root != "/"),
		)
	})
	return mounts
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func readOnly(m *procfs.MountInfo) bool {
	_, ro := m.Options["ro"]
	return ro
}

// covered reports whether a mount's path leads into another mount. That one may be on top of it, or on
// a directory on the way to it.
func covered(m *procfs.MountInfo, table []*procfs.MountInfo) bool {
	onTop := func(other *procfs.MountInfo) bool {
		return other != m && other.ParentID == m.MountID && other.MountPoint == m.MountPoint
	}
	if slices.ContainsFunc(table, onTop) {
		return true
	}
	for range table { // no chain of parents is longer, unless the table changed while it was read
		onTheWay := func(other *procfs.MountInfo) bool {
			return other.ParentID == m.ParentID && strings.HasPrefix(m.MountPoint, other.MountPoint+"/")
		}
		if slices.ContainsFunc(table, onTheWay) {
			return true
		}
		parent := slices.IndexFunc(table, func(other *procfs.MountInfo) bool { return other.MountID == m.ParentID })
		if parent < 0 || table[parent] == m {
			break
		}
		m = table[parent]
	}
	return false
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

// unescape undoes the octal codes by which the mount table shows the characters that separate its fields.
func unescape(path string) string {
	if !strings.Contains(path, `\`) {
		return path
	}
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(path)
}
