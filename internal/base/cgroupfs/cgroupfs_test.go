package cgroupfs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// tableOf makes a mount table of the root, /sys and the given lines: id, parent, type, root, point, and ro or rw.
func tableOf(t *testing.T, lines string) (table []*procfs.MountInfo) {
	t.Helper()
	for line := range strings.SplitSeq("1 0 ext4 / / rw; 2 1 sysfs / /sys rw;"+lines, ";") {
		var m procfs.MountInfo
		var access string
		if _, err := fmt.Sscan(line, &m.MountID, &m.ParentID, &m.FSType, &m.Root, &m.MountPoint, &access); err != nil {
			t.Fatal(err)
		}
		m.Options = map[string]string{access: ""}
		table = append(table, &m)
	}
	return table
}

func TestOrderOfMounts(t *testing.T) {
	const v2 = "3 2 cgroup2 / /sys/fs/cgroup rw"
	const v1 = "3 2 tmpfs / /sys/fs/cgroup ro; 4 3 cgroup / /sys/fs/cgroup/memory rw"
	for name, c := range map[string]struct{ table, want string }{
		"a read-only copy":     {v2 + "; 9 1 cgroup2 / /srv/cg ro", "3:/sys/fs/cgroup 9:/srv/cg"},
		"an earlier copy":      {"9 1 cgroup2 / /run/cg rw;" + v2, "3:/sys/fs/cgroup 9:/run/cg"},
		"a copy of v1":         {v1 + "; 9 1 cgroup / /srv/memory rw", "4:/sys/fs/cgroup/memory 9:/srv/memory"},
		"a similar name":       {"9 2 cgroup2 / /sys/fs/cgroups rw;" + v2, "3:/sys/fs/cgroup 9:/sys/fs/cgroups"},
		"only a copy writable": {"3 2 cgroup2 / /sys/fs/cgroup ro; 9 1 cgroup2 / /cg rw", "9:/cg 3:/sys/fs/cgroup"},
		"a subtree":            {"8 1 cgroup2 /a /part rw; 9 1 cgroup2 / /whole rw", "9:/whole 8:/part"},
		"one on top":           {v2 + "; 9 3 cgroup2 /a /sys/fs/cgroup ro", "9:/sys/fs/cgroup"},
		"one on its parent":    {v1 + "; 8 3 tmpfs / /sys/fs/cgroup rw; 9 8 cgroup /a /sys/fs/cgroup/memory rw", "9:/sys/fs/cgroup/memory"},
		"one on a new /sys":    {v1 + "; 8 2 sysfs / /sys rw; 9 8 cgroup2 / /sys/fs/cgroup rw", "9:/sys/fs/cgroup"},
		"one on the way":       {"8 1 cgroup2 / /srv/cg rw; 9 1 tmpfs / /srv rw", ""},
		"a space":              {`9 1 cgroup2 / /my\040cg rw`, "9:/my cg"},
	} {
		var got []string
		for _, m := range usable(tableOf(t, c.table)) {
			got = append(got, fmt.Sprint(m.MountID, ":", m.MountPoint))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
