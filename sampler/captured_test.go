//go:build !guest

package sampler

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// capture is a copy of a tree in testdata/cgroups, which a test may change, with a meter on it.
// Each holds `workload burn=200 anon=48 free file=6 shm=10 anon=20` asleep, under the name "a) R 1 (b".
type capture struct {
	*task
	root string
	pid  int
	now  time.Time
}

func openCapture(t *testing.T, name string, target Target) *capture {
	t.Helper()
	c := &capture{root: t.TempDir(), now: time.Unix(1e9, 0)}
	if err := os.CopyFS(c.root, os.DirFS(filepath.Join(testenv.Root(t), "testdata", "cgroups", name))); err != nil {
		t.Fatal(err)
	}
	ifThere := func(name string) string {
		if _, err := os.Stat(filepath.Join(c.root, name)); err != nil {
			return ""
		}
		return filepath.Join(c.root, name)
	}
	paths := testenv.Cgroup{Unified: ifThere("unified"), Memory: ifThere("memory"), CPUAcct: ifThere("cpuacct")}
	if paths.Memory == "" {
		paths.Memory = paths.Unified
	}
	s := New(Options{})
	s.host = newHost(c.root + "/proc")
	s.oomKills.host = s.host
	s.host.self = 1
	s.host.pageBytes = 4096
	s.host.cpus = func() int64 { return 2 }
	s.host.hasSwap = func() bool { return true }
	c.task = newTask(t, s, paths, target)
	pids, _ := os.ReadDir(c.root + "/proc")
	c.pid, _ = strconv.Atoi(pids[0].Name())
	c.Follow(c.pid)
	return c
}

func (c *capture) read(name string) string {
	text, err := os.ReadFile(filepath.Join(c.root, name))
	if err != nil {
		c.tb.Fatal(err)
	}
	return string(text)
}

func (c *capture) write(name, text string) {
	if err := os.WriteFile(filepath.Join(c.root, name), []byte(text), 0o644); err != nil {
		c.tb.Fatal(err)
	}
}

func (c *capture) remove(names ...string) {
	for _, name := range names {
		if err := os.RemoveAll(filepath.Join(c.root, name)); err != nil {
			c.tb.Fatal(err)
		}
	}
}

func (c *capture) final() (record.Usage, record.Flags) {
	c.now = c.now.Add(time.Second)
	c.Final(c.now)
	return c.Usage()
}

func TestCapturedTrees(t *testing.T) {
	for name, want := range map[string]struct{ cpuUS, charged, stallUS int64 }{
		"hybrid-7.3": {273672, 50593792, 68417},
		"v1-6.1":     {550343, 50843648, -1},
		"v2-5.10":    {507386, -1, 5137},
		"v2-6.1":     {753666, 50843648, 6035},
		"v2-6.12":    {459776, 50843648, 2694},
	} {
		t.Run(name, func(t *testing.T) {
			c := openCapture(t, name, Target{})
			sample := c.Final(c.now)
			usage, flags := c.Usage()
			got := [...]int64{usage.CPUUS().Or(-1), usage.MaxChargedBytes.Or(-1), usage.CPUStallUS.Or(-1)}
			if got != [...]int64{want.cpuUS, want.charged, want.stallUS} {
				t.Errorf("CPU time, charged peak and stall time are %v, want %v", got, want)
			}
			within(t, "resident memory", sample.RSSBytes, 30*mebibyte, mebibyte/4)
			within(t, "shared memory", sample.SharedBytes, 10*mebibyte, mebibyte/4)
			within(t, "page cache", sample.CacheBytes, 6*mebibyte, mebibyte/4)
			within(t, "bytes written", usage.WriteBytes, 16*mebibyte, 100)
			within(t, "user time", usage.CPUUserUS, 240_000, 50_000)
			within(t, "processes", sample.Processes, 1, 0)
			within(t, "OOM kills", usage.OOMKills, 0, 0)
			wantBounded(t, usage, 48*mebibyte)
			wantFlags(t, flags)
		})
	}
}

func TestOddProcessName(t *testing.T) {
	c := openCapture(t, "hybrid-7.3", Target{})
	if !strings.Contains(c.read(fmt.Sprintf("proc/%d/stat", c.pid)), "(a) R 1 (b)") {
		t.Fatal("the capture has lost its odd name")
	}
	m := c.sampler.Meter(Target{})
	defer m.Close()
	m.Follow(c.pid)
	sample := m.Poll(c.now)
	within(t, "CPU time", sample.CPUUserUS.Add(sample.CPUSystemUS), 273672, 20_000)
	within(t, "resident memory", sample.RSSBytes, 20*mebibyte, mebibyte/4)
	within(t, "the peak", sample.MaxRSSBytes, 48*mebibyte, mebibyte)
}

func TestOneLoadReadsTheSameOnV1AndV2(t *testing.T) {
	const coreWeeksUS = 100_000 * 7 * 24 * 3600 * 1_000_000
	for _, totalUS := range []int64{1000, 4_000_000, coreWeeksUS} {
		v1, v2 := openCapture(t, "v1-6.1", Target{}), openCapture(t, "v2-6.1", Target{})
		v2.write("unified/cpu.stat", fmt.Sprintf("usage_usec %d\nuser_usec %d\nsystem_usec %d\n",
			totalUS, totalUS/4*3, totalUS/4))
		// The nanoseconds of v1 overflow three times on the way to the largest.
		for step := int64(1); step <= 100; step++ {
			v1.write("cpuacct/cpuacct.usage", fmt.Sprintln(uint64(totalUS/100*step)*1000))
			v1.write("cpuacct/cpuacct.stat", fmt.Sprintf("user %d\nsystem %d\n", 3*step, step))
			v1.Poll(v1.now)
		}
		for _, c := range []*capture{v1, v2} {
			usage, flags := c.final()
			within(t, "user time", usage.CPUUserUS, totalUS/4*3, 3)
			within(t, "system time", usage.CPUSystemUS, totalUS/4, 3)
			wantFlags(t, flags)
		}
	}
}

func TestTaskBetweenTicksHasItsCPUTime(t *testing.T) {
	c := openCapture(t, "v1-6.1", Target{})
	c.write("cpuacct/cpuacct.usage", "900000\n")
	c.write("cpuacct/cpuacct.stat", "user 0\nsystem 0\n")
	c.Exited(Exit{CPUUserUS: record.Known(0), CPUSystemUS: record.Known(1100)})
	usage, _ := c.final()
	within(t, "system time", usage.CPUSystemUS, 900, 0)
}

func TestEmptyOrFallingFinalRead(t *testing.T) {
	zeros := func(text string) string {
		var out strings.Builder
		for line := range strings.Lines(text) {
			out.WriteString(line[:strings.LastIndexAny(line, " =")+1] + "0\n")
		}
		return out.String()
	}
	empty := func(string) string { return "" }
	for name, spoil := range map[string]func(string) string{"empty": empty, "zeros": zeros} {
		for _, tree := range []string{"hybrid-7.3", "v1-6.1", "v2-6.1"} {
			c := openCapture(t, tree, Target{})
			c.Poll(c.now)
			want, _ := c.Usage()
			for _, dir := range c.paths.Dirs() {
				files, _ := filepath.Glob(dir + "/*")
				for _, path := range files {
					path, _ = filepath.Rel(c.root, path)
					c.write(path, spoil(c.read(path)))
				}
			}
			got, flags := c.final()
			want.MaxRSSHighBytes = record.Int{}
			if got != want || !flags.Has(record.CgroupLost) {
				t.Errorf("%s, %s: flags %v\n got %+v\nwant %+v", tree, name, flags, got, want)
			}
		}
	}
}

func TestOddRowsAndMissingFilesLoseOnlyTheirOwnFigure(t *testing.T) {
	want, _ := openCapture(t, "v2-6.12", Target{}).final()

	c := openCapture(t, "v2-6.12", Target{})
	for _, name := range []string{"memory.stat", "cpu.stat", "memory.events", "cpu.pressure"} {
		const odd = "\nnovel\nnovel a b\nnovel -1\nhuge 99999999999999999999999\n"
		c.write("unified/"+name, odd+c.read("unified/"+name)+"anon 1")
	}
	c.remove("unified/memory.swap.peak", "unified/memory.swap.current")
	if got, flags := c.final(); got != want || len(flags) > 0 {
		t.Errorf("with odd rows: flags %v\n got %+v\nwant %+v", flags, got, want)
	}

	c = openCapture(t, "v2-6.12", Target{})
	c.remove("unified/memory.peak", "unified/memory.events", "unified/io.pressure", fmt.Sprintf("proc/%d/io", c.pid))
	c.write("unified/memory.stat", strings.Replace(c.read("unified/memory.stat"), "pgmajfault 1", "pgmajfault many", 1))
	got, flags := c.final()
	var unknown record.Int
	want.MaxChargedBytes, want.MaxRSSHighBytes, want.OOMKills, want.IOStallUS = unknown, unknown, unknown, unknown
	want.ReadBytes, want.WriteBytes, want.MajorFaults = unknown, unknown, unknown
	want.MaxRSSBytes = c.sample.RSSBytes
	if got != want || len(flags) > 0 {
		t.Errorf("with missing files: flags %v\n got %+v\nwant %+v", flags, got, want)
	}
}

func TestCPUTimeSpentOutsideTheCgroupIsFlagged(t *testing.T) {
	c := openCapture(t, "v2-6.1", Target{})
	c.Exited(Exit{CPUUserUS: record.Known(60e6), CPUSystemUS: record.Known(0)})
	if _, flags := c.final(); !flags.Has(record.CgroupLost) {
		t.Errorf("the flags are %v", flags)
	}
}

func TestIdleTaskIsReadWhenItsChargeChanges(t *testing.T) {
	c := openCapture(t, "v2-6.1", Target{})
	c.write("unified/memory.current", "40000000\n")
	c.Poll(c.now)
	first := c.Poll(c.now.Add(memoryStatLag))
	c.write("unified/memory.stat", "anon 4096\n")
	c.Poll(c.now.Add(leastWait)) // it now counts as asleep
	if sample := c.Poll(c.now.Add(4 * time.Minute)); !c.Idle() || sample.RSSBytes != first.RSSBytes {
		t.Errorf("an idle task's memory was read: %+v", sample)
	}
	c.now = c.now.Add(5 * time.Minute)
	within(t, "memory after five minutes", c.Poll(c.now).RSSBytes, 4096, 0)

	c.write("unified/memory.current", "30000000\n")
	c.now = c.now.Add(chargeInterval)
	c.Poll(c.now)
	c.write("unified/memory.stat", "anon 8192\n")
	within(t, "memory that lagged behind the charge", c.Poll(c.now.Add(memoryStatLag)).RSSBytes, 8192, 0)
}

func TestMemoryThatLagsBehindATaskFallingAsleepIsReadAgain(t *testing.T) {
	for name, target := range map[string]Target{"task": {}, "step": {Group: true}} {
		t.Run(name, func(t *testing.T) {
			c := openCapture(t, "v2-6.1", target)
			for burst := int64(1); burst <= 2; burst++ {
				c.write("unified/cpu.stat",
					fmt.Sprintf("usage_usec %d000000\nuser_usec %[1]d000000\nsystem_usec 0\n", burst))
				c.now = c.now.Add(time.Second)
				lagging := c.Poll(c.now).RSSBytes.Or(0)
				c.write("unified/memory.stat", fmt.Sprintf("anon %d\n", burst*100*mebibyte))
				within(t, "memory before the kernel is sure to have caught up",
					c.Poll(c.now.Add(time.Second)).RSSBytes, lagging, 0)
				c.now = c.now.Add(memoryStatLag)
				reread := c.Poll(c.now)
				within(t, "memory afterwards", reread.RSSBytes, burst*100*mebibyte, 0)
				if !c.Idle() || reread.MaxRSSBytes.Or(0) < reread.RSSBytes.Or(0) {
					t.Errorf("idle: %v, with the sample %+v", c.Idle(), reread)
				}
			}
		})
	}
}

func TestSwapIsFlagged(t *testing.T) {
	for _, c := range []struct{ tree, file, text string }{
		{"v2-6.12", "unified/memory.swap.peak", "4096\n"},
		{"v2-5.10", "unified/memory.swap.current", "4096\n"},
		{"v1-6.1", "memory/memory.memsw.max_usage_in_bytes", "90000000\n"},
		{"v1-6.1", "memory/memory.stat", "total_rss 0\ntotal_swap 4096\n"},
	} {
		capture := openCapture(t, c.tree, Target{})
		capture.write(c.file, c.text)
		_, flags := capture.final()
		wantFlags(t, flags, record.Swapped)
	}
}

func TestPriorFiguresStand(t *testing.T) {
	prior, _ := openCapture(t, "v2-6.1", Target{}).final()
	value := reflect.ValueOf(&prior).Elem()
	for _, field := range reflect.VisibleFields(value.Type()) {
		if n, ok := value.FieldByIndex(field.Index).Addr().Interface().(*record.Int); ok {
			*n = record.Known(2*n.Or(0) + 1)
		}
	}
	prior.FirstOOMAt = record.At(time.Unix(5, 0))
	got, _ := openCapture(t, "v2-6.1", Target{Late: true, Prior: prior}).final()
	if got.MaxRSSHighBytes.Or(0) < prior.MaxRSSBytes.Or(0) {
		t.Errorf("the upper bound is below the earlier peak: %+v", got)
	}
	got.MaxRSSHighBytes = prior.MaxRSSHighBytes
	if got != prior {
		t.Errorf("\n got %+v\nwant %+v", got, prior)
	}
}

func TestForeignMarksAreNotReset(t *testing.T) {
	c := openCapture(t, "hybrid-7.3", Target{Foreign: true})
	marks := func() string {
		return c.read("memory/memory.max_usage_in_bytes") + c.read("memory/memory.memsw.max_usage_in_bytes") +
			c.read("memory/memory.kmem.max_usage_in_bytes")
	}
	before := marks()
	c.Poll(c.now)
	c.Poll(c.now.Add(time.Hour))
	c.final()
	if marks() != before {
		t.Errorf("the marks went from %q to %q", before, marks())
	}
}

func TestCollectorIsNeverCounted(t *testing.T) {
	c := openCapture(t, "v1-6.1", Target{})
	c.write("cpuacct/cgroup.procs", fmt.Sprintf("%d\n0\n%d\n%[2]d\n", c.sampler.host.self, c.pid))
	if pids := c.Processes(); len(pids) != 1 || pids[0] != c.pid {
		t.Errorf("the processes are %v, want %d alone", pids, c.pid)
	}
}

func TestLinksAreNotFollowed(t *testing.T) {
	c := openCapture(t, "v2-6.1", Target{})
	c.write("secret", "7\n")
	c.remove("unified/memory.peak")
	if err := os.Symlink(c.root+"/secret", c.root+"/unified/memory.peak"); err != nil {
		t.Fatal(err)
	}
	c.Poll(c.now)
	if usage, _ := c.final(); usage.MaxChargedBytes.Known() || c.read("secret") != "7\n" {
		t.Errorf("a link to a file was followed: read %q, and left %q", usage.MaxChargedBytes, c.read("secret"))
	}

	c = openCapture(t, "v2-6.1", Target{})
	if os.Rename(c.root+"/unified", c.root+"/moved") != nil || os.Symlink("moved", c.root+"/unified") != nil {
		t.Fatal("cannot put a link in the cgroup's place")
	}
	if usage, flags := c.final(); usage.CPUUS().Known() || !flags.Has(record.CgroupLost) {
		t.Errorf("a link to a directory was followed: %+v, %v", usage, flags)
	}
}

func TestWalksAndListsAreBounded(t *testing.T) {
	c := openCapture(t, "v2-6.1", Target{})
	visits := func() (n int) {
		defer c.dirs.unified.close()
		c.dirs.unified.open()
		c.dirs.unified.nested = true // not every file system counts a directory's links
		c.dirs.unified.walk(func(int) { n++ })
		return n
	}
	if os.MkdirAll(c.root+"/unified/"+strings.Repeat("deep/", 3*maxNestedDepth), 0o755) != nil ||
		visits() != maxNestedDepth {
		t.Errorf("a deep tree had %d visits", visits())
	}
	var list strings.Builder
	for i := range 2 * maxNestedCgroups {
		_ = os.Mkdir(fmt.Sprint(c.root, "/unified/wide", i), 0o755)
	}
	if visits() != maxNestedCgroups {
		t.Errorf("a wide tree had %d visits", visits())
	}
	for pid := range maxListBytes {
		fmt.Fprintln(&list, 1_000_000+pid)
	}
	c.write("unified/cgroup.procs", list.String())
	if n := len(c.Processes()); n < maxListBytes/8 || n > maxListBytes/4 {
		t.Errorf("%d processes were read from an endless list", n)
	}
}

func TestBlockedReadHoldsUpOneMeterOnly(t *testing.T) {
	c := openCapture(t, "v2-6.1", Target{})
	other := openCapture(t, "v2-6.12", Target{})
	neighbour := newTask(t, c.sampler, other.paths, Target{})
	fifo := c.root + "/unified/memory.stat"
	c.remove("unified/memory.stat")
	if unix.Mkfifo(fifo, 0o644) != nil {
		t.Fatal("cannot make a FIFO")
	}
	var blocked errgroup.Group
	blocked.Go(func() error { c.Poll(c.now); return nil })
	testenv.Await(t, "the blocked poll to start", func() bool { return c.processes.storage.known.Load() })
	within(t, "the neighbour's memory", neighbour.Poll(c.now).RSSBytes, 30*mebibyte, mebibyte)
	writer, err := os.OpenFile(fifo, os.O_WRONLY, 0)
	if err != nil || writer.Close() != nil || blocked.Wait() != nil {
		t.Fatal(err)
	}
}
