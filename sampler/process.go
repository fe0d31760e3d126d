package sampler

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// tickUS is the unit of the times in /proc/PID/stat, which is the same on every architecture that Go supports.
const tickUS = 10_000

// process is one of a task's processes, as it was last seen.
type process struct {
	pid         int
	parent      int
	start       uint64 // in ticks since boot; with the pid, this is its identity
	faults      int64  // its own
	childFaults int64  // those of its reaped children
	ownUS       int64  // its CPU time, without that of its children
	exiting     bool   // its main thread is exiting, or a zombie
	ended       bool   // and it has no other thread
	denied      bool   // its I/O counters are not ours to read
	counters    processCounters
	io          file
}

func (h *host) proc(pid int) (procfs.Proc, error) {
	fs, err := h.procfs()
	if err != nil {
		return procfs.Proc{}, err
	}
	return fs.Proc(pid)
}

// statOf reads /proc/PID/stat. For a moment after a process is reaped the file can still be read, and shows
// no thread, no parent and no times. Such a process has vanished.
func statOf(proc procfs.Proc) (procfs.ProcStat, error) {
	stat, err := proc.Stat()
	if err == nil && stat.NumThreads == 0 {
		err = unix.ESRCH
	}
	return stat, err
}

func (h *host) procPath(pid int, name string) string {
	return filepath.Join(h.procRoot, strconv.Itoa(pid), name)
}

// readStat updates p from /proc/PID/stat. If its pid has passed to another process, p has vanished.
func (p *process) readStat(h *host) (procfs.Proc, error) {
	const exiting = 0x4 // PF_EXITING
	proc, err := h.proc(p.pid)
	if err != nil {
		return proc, err
	}
	stat, err := statOf(proc)
	if err != nil {
		return proc, err
	}
	if p.start != 0 && p.start != stat.Starttime {
		return proc, unix.ESRCH
	}
	p.start, p.parent = stat.Starttime, stat.PPID
	p.faults = int64(stat.MinFlt + stat.MajFlt)
	p.childFaults = int64(stat.CMinFlt + stat.CMajFlt)
	// A main thread can end before the others do.
	p.exiting = stat.Flags&exiting != 0 || stat.State == "Z"
	p.ended = p.exiting && stat.NumThreads <= 1
	p.ownUS = int64(stat.UTime+stat.STime) * tickUS
	p.counters.userUS = record.Known((int64(stat.UTime) + int64(stat.CUTime)) * tickUS)
	p.counters.systemUS = record.Known((int64(stat.STime) + int64(stat.CSTime)) * tickUS)
	p.counters.majorFaults = known(stat.MajFlt + stat.CMajFlt)
	return proc, nil
}

// read updates p, and reports whether it is still there.
func (p *process) read(h *host) bool {
	proc, err := p.readStat(h)
	if err != nil {
		return !vanished(err)
	}
	io, err := proc.IO()
	p.denied = os.IsPermission(err)
	if err == nil {
		p.counters.read, p.counters.written = known(io.RChar), known(io.WChar)
		p.counters.storage = known(io.ReadBytes + io.WriteBytes)
	}
	return true
}

// readIO reads the I/O counters alone, and reports whether it could. A held descriptor stays bound to
// its process when the pid is reused.
func (p *process) readIO(s *Sampler, into *buffer) bool {
	f := &p.io
	fd := int(f.fd)
	if !f.held {
		var err error
		fd, err = openAt(unix.AT_FDCWD, s.host.procPath(p.pid, "io"), unix.O_RDONLY)
		if err != nil {
			return false
		}
		defer f.keep(fd, &s.budget)
	}
	text, err := pread(fd, into[:])
	io := parseIO(text)
	if err != nil || !io.read.Known() {
		return false
	}
	p.counters = p.counters.max(io)
	return true
}

// parseIO parses /proc/PID/io without allocating.
func parseIO(text []byte) (c processCounters) {
	for key, value := range rows(text, ':') {
		switch string(key) {
		case "rchar":
			c.read = number(value)
		case "wchar":
			c.written = number(value)
		case "read_bytes", "write_bytes":
			c.storage = c.storage.AddKnown(number(value))
		}
	}
	return c
}

// readPSS returns a process's share of the anonymous and shared pages that it maps, given one of its
// live threads. This walks its page tables under its memory lock, which only its owner and root may do.
// The keys are from Linux 5.3, and procfs does not parse them.
func readPSS(thread int, h *host) record.Int {
	text, _ := os.ReadFile(h.procPath(thread, "smaps_rollup"))
	return parsePSS(text)
}

func parsePSS(text []byte) record.Int {
	var anon, shmem record.Int
	for key, value := range rows(text, ':') {
		switch string(bytes.TrimSpace(key)) {
		case "Pss_Anon":
			anon = kibibytes(value)
		case "Pss_Shmem":
			shmem = kibibytes(value)
		}
	}
	return anon.Add(shmem)
}
