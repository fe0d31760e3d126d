package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
)

const ranksPerJob = 100

// BenchmarkListings runs the real program on a store of 10,000 tasks and on one of a million. The
// time for one job, and the memory for all of them, should be alike in both.
func BenchmarkListings(b *testing.B) {
	for _, tasks := range []int{10_000, 1_000_000} {
		b.Run(strconv.Itoa(tasks), func(b *testing.B) {
			s, file := newStateDir(b), writeManyTasks(b, tasks)
			measure := func(name, line string, rows int) {
				b.Run(name, func(b *testing.B) { measureCommand(b, s.args(line), rows) })
			}
			// Not a benchmark of its own: the others need it, and it can run only once.
			start := time.Now()
			usage := runCounted(b, s.args("import "+file), 1)
			fmt.Printf("import of %d tasks: %.1f s, %.1f s of CPU, %d MiB\n", tasks, time.Since(start).Seconds(),
				cpuTime(usage).Seconds(), usage.Maxrss>>10)
			measure("one-job/tasks", "tasks -j 57", ranksPerJob+2)
			measure("one-job/jobs", "jobs --json -j 57", 4)
			measure("one-job/acct", "acct -nP -l -j 57", 2)
			measure("all/table", "tasks", tasks+2)
			measure("all/json", "tasks --json", tasks)
			measure("all/csv", "tasks --csv", tasks+1)
			measure("all/acct", "acct -nP -l -S 2026-01-01", 2*tasks/ranksPerJob)
		})
	}
}

func writeManyTasks(b *testing.B, tasks int) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "tasks.csv"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	out := bufio.NewWriter(file)
	fmt.Fprintln(out, "job,step,rank,node,name,start,end,exit_code,cpu_user_us,cpu_system_us,max_rss_bytes,"+
		"max_rss_source,read_bytes,write_bytes")
	for i := range tasks {
		rank := i % ranksPerJob
		fmt.Fprintf(out, "%d,0,%d,n%d,solve,2026-12-25T05:20:37.120Z,2026-12-25T05:30:41.007Z,0,%d,49000,%d,"+
			"estimate,%d,5242880\n",
			i/ranksPerJob, rank, rank%4, 600_000_000+i, 1<<30+i<<12, i)
	}
	if err := out.Flush(); err != nil {
		b.Fatal(err)
	}
	return file.Name()
}

func measureCommand(b *testing.B, args []string, rows int) {
	var cpu time.Duration
	var peakKiB int64
	for b.Loop() {
		usage := runCounted(b, args, rows)
		cpu, peakKiB = cpu+cpuTime(usage), max(peakKiB, usage.Maxrss)
	}
	b.ReportMetric(cpu.Seconds()*1000/float64(b.N), "cpu-ms/op")
	b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
}

func cpuTime(usage *syscall.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

type lineCounter int

func (c *lineCounter) Write(text []byte) (int, error) {
	*c += lineCounter(bytes.Count(text, []byte("\n")))
	return len(text), nil
}

func runCounted(b *testing.B, args []string, rows int) *syscall.Rusage {
	var lines lineCounter
	var stderr bytes.Buffer
	cmd := exec.Command(testenv.Acctd(b), args...)
	cmd.Stdout, cmd.Stderr = &lines, &stderr
	if err := cmd.Run(); err != nil || int(lines) != rows {
		b.Fatalf("%q: %v, %d lines, want %d\n%s", args, err, lines, rows, &stderr)
	}
	return cmd.ProcessState.SysUsage().(*syscall.Rusage)
}
