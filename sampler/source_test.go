//go:build !guest

package sampler

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/record"
)

// scriptedSource writes what the test tells it to, as a counter and as a gauge.
type scriptedSource struct {
	value record.Int
	fails bool
	every time.Duration
	reads int
}

func (s *scriptedSource) read(p poll) bool {
	s.reads++
	p.usage.ReadBytes, p.sample.CacheBytes = s.value, s.value
	return !s.fails
}

func (s *scriptedSource) interval(time.Duration) time.Duration { return s.every }

// meterWith replaces the capture's meter by one that has the given source alone.
func (c *capture) meterWith(s source, whileIdle bool, prior record.Usage) {
	c.sampler.sourceTypes = []sourceType{{open: func(*Meter, Target) source { return s }, whileIdle: whileIdle}}
	c.task = newTask(c.tb, c.sampler, c.paths, Target{Prior: prior})
}

// pollFor polls once a second, and moves the CPU counter before each poll if the task is to be active.
func (c *capture) pollFor(seconds int, active bool) (last record.Sample) {
	for range seconds {
		c.now = c.now.Add(time.Second)
		if active {
			c.write("unified/cpu.stat", fmt.Sprintf("usage_usec %d\n", c.now.Unix()))
		}
		last = c.Poll(c.now)
	}
	return last
}

func TestOnlySourcesThatAskForItAreReadWhileIdle(t *testing.T) {
	for whileIdle, want := range map[bool]int64{false: 1, true: 2} {
		c, s := openCapture(t, "v2-6.1", Target{}), &scriptedSource{value: record.Known(1)}
		c.meterWith(s, whileIdle, record.Usage{})
		c.pollFor(10, false)
		s.value = record.Known(2)
		within(t, fmt.Sprint("the sample, whileIdle ", whileIdle), c.pollFor(1, false).ReadBytes, want, 0)
		if !c.Idle() {
			t.Error("the task is not idle")
		}
	}
}

func TestSourceIsReadAtItsInterval(t *testing.T) {
	c, s := openCapture(t, "v2-6.1", Target{}), &scriptedSource{every: 10 * time.Second}
	c.write("unified/memory.current", "40000000\n")
	c.meterWith(s, false, record.Usage{})
	for _, phase := range []struct {
		what          string
		seconds       int
		active, fails bool
		reads         int
	}{
		{"with no data", 22, true, false, 3},
		{"once more after the task's last work", 58, false, false, 1},
		{"at each poll while it fails", 5, true, true, 5},
		{"once after that", 5, true, false, 1},
	} {
		s.reads, s.fails = 0, phase.fails
		c.pollFor(phase.seconds, phase.active)
		within(t, "reads "+phase.what, known(s.reads), int64(phase.reads), 0)
	}
	s.reads = 0
	usage, _ := c.final()
	if s.reads != 1 || usage.ReadBytes.Known() {
		t.Errorf("the final poll made %d reads, and turned no data into %q", s.reads, usage.ReadBytes)
	}
}

func TestCountersNeverFallButGaugesDo(t *testing.T) {
	c, s := openCapture(t, "v2-6.1", Target{}), &scriptedSource{}
	c.meterWith(s, false, record.Usage{ReadBytes: record.Known(5)})
	for _, step := range []struct {
		written record.Int
		counter int64
	}{{record.Known(3), 5}, {record.Known(9), 9}, {record.Known(7), 9}, {record.Int{}, 9}} {
		s.value = step.written
		sample := c.pollFor(1, true)
		usage, _ := c.Usage()
		within(t, "the counter in the usage", usage.ReadBytes, step.counter, 0)
		within(t, "the counter in the sample", sample.ReadBytes, step.counter, 0)
		if sample.CacheBytes != step.written {
			t.Errorf("the gauge is %q, want %q", sample.CacheBytes, step.written)
		}
	}
}

func TestSourceReadsTheZombieBeforeItIsReaped(t *testing.T) {
	cmd := exec.Command("true")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	source := sourceType{readZombie: func(pid int, exit *Exit) {
		if _, err := os.Stat(fmt.Sprint("/proc/", pid)); err == nil {
			exit.InheritedRSSBytes = known(pid)
		}
	}}
	exit := reapWith([]sourceType{source}, cmd.Process.Pid, func(usage *syscall.Rusage) {
		_ = cmd.Wait()
		*usage = *cmd.ProcessState.SysUsage().(*syscall.Rusage)
	})
	if exit.InheritedRSSBytes != known(cmd.Process.Pid) || exit.MinorFaults.Or(0) == 0 {
		t.Errorf("the exit is %+v", exit)
	}
}

func TestOOMKillsOfManyTasksAreReadWhenTheHostHasOne(t *testing.T) {
	c := openCapture(t, "v2-6.1", Target{})
	var others []*task
	for range 16 {
		others = append(others, newTask(t, c.sampler, c.paths, Target{}))
	}
	pollAll := func(hostKills, ownKills int) (first, last record.Int) {
		c.now = c.now.Add(time.Second)
		c.write("unified/cpu.stat", fmt.Sprintf("usage_usec %d\n", c.now.Unix()))
		c.write("proc/vmstat", fmt.Sprintf("oom_kill %d\n", hostKills))
		c.write("unified/memory.events", fmt.Sprintf("oom_kill %d\n", ownKills))
		for _, other := range others {
			other.Poll(c.now)
		}
		c.Poll(c.now)
		return others[0].usage.OOMKills, c.usage.OOMKills
	}
	for range 3 {
		pollAll(5, 0)
	}
	first, last := pollAll(5, 1)
	within(t, "the kills of the first task, which reads its own file", first, 1, 0)
	within(t, "the kills while the host's count stands still", last, 0, 0)
	_, last = pollAll(6, 1)
	within(t, "the kills once the host has counted one", last, 1, 0)
	_, last = pollAll(6, 2)
	within(t, "a kill that the host counted first", last, 2, 0)
	pollAll(6, 3)
	usage, _ := c.final()
	within(t, "the kills at the final poll", usage.OOMKills, 3, 0)
}
