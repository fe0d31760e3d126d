//go:build guest

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/units"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// From Linux 6.6, the kernel charges reserved huge pages if cgroups are mounted so. Before, they need no limit.
func TestGuestV2ReservedHugePages(t *testing.T) {
	if err := os.WriteFile("/proc/sys/vm/nr_hugepages", []byte("110"), 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.WriteFile("/proc/sys/vm/nr_hugepages", []byte("0"), 0) })
	charged := unix.Mount("", "/sys/fs/cgroup", "", unix.MS_REMOUNT, "memory_hugetlb_accounting") == nil
	t.Log("charged:", charged)
	for name, line := range map[string]string{"short": "exec $W hugetlb=200", "polled": "exec $W hugetlb=200 file=100 hold=2500"} {
		tr := newTrial(t, realProgram{name: name, line: line})
		tr.cgroup = new(testenv.NewCgroup(t))
		advice := tr.advice(tr.under(false, "").Job)
		t.Logf("%s: advised %s", name, units.Size(advice.MemBytes))
		if most := map[bool]int64{false: 32, true: 292}[charged]; advice.MemBytes > most*units.MiB {
			t.Errorf("%s: over %d MiB", name, most)
		}
		// This kernel kills some runs whose writes do not fit in the limit, so the test does as the caveat says.
		warned := strings.Contains(strings.Join(advice.Caveats, " "), "It wrote 100 MiB")
		if warned != (name == "polled") {
			t.Errorf("%s: the caveats are %q", name, advice.Caveats)
		}
		if warned {
			advice.MemBytes += 100 * units.MiB
		}
		if again := tr.under(false, fmt.Sprintf("--mem %dB", advice.MemBytes)); again.State != record.Completed {
			t.Errorf("%s: %s", name, again.State)
		}
	}
}
