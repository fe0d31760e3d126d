package sampler

import (
	"bytes"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/procfile"
	"github.com/acctd/acctd/record"
)

// processStatus is what acctd needs of /proc/PID/status. The sizes are in bytes, and all 0 for a thread
// that has exited. Package procfs does not parse the ignored signals.
type processStatus struct {
	addressSpace
	anon, shmem, file, swap int64
	tables, hugeTLB         int64
	threads                 int64
	ignoresSIGCHLD          bool
	namespaceInit           bool // it has pid 1 in a PID namespace below ours
}

// addressSpace holds the sizes by which two address spaces are told apart.
type addressSpace struct{ virtual, resident, peak int64 }

// readStatus returns zeros if the process or thread cannot be read.
func readStatus(procRoot string, id int, into *buffer) processStatus {
	var path [256]byte
	fd, err := openAt(unix.AT_FDCWD, asString(append(appendProcDir(path[:0], procRoot, id), "status"...)), unix.O_RDONLY)
	if err != nil {
		return processStatus{}
	}
	defer unix.Close(fd)
	text, _ := readList(fd, into) // the list of a user's groups can be long
	return parseStatus(text)
}

func parseStatus(text []byte) (status processStatus) {
	for key, value := range rows(text, ':') {
		switch string(key) {
		case "VmSize":
			status.virtual = kibibytes(value).Or(0)
		case "VmRSS":
			status.resident = kibibytes(value).Or(0)
		case "VmHWM":
			status.peak = kibibytes(value).Or(0)
		case "RssAnon":
			status.anon = kibibytes(value).Or(0)
		case "RssShmem":
			status.shmem = kibibytes(value).Or(0)
		case "RssFile":
			status.file = kibibytes(value).Or(0)
		case "VmSwap":
			status.swap = kibibytes(value).Or(0)
		case "VmPTE":
			status.tables = kibibytes(value).Or(0)
		case "HugetlbPages":
			status.hugeTLB = kibibytes(value).Or(0)
		case "Threads":
			status.threads = number(value).Or(0)
		case "NSpid":
			status.namespaceInit = bytes.HasSuffix(value, []byte("\t1"))
		case "SigIgn":
			// The mask is in hexadecimal, and has 128 bits on some architectures.
			low := value[max(len(value)-8, 0):]
			mask, _ := strconv.ParseUint(asString(low), 16, 32)
			status.ignoresSIGCHLD = mask&(1<<(unix.SIGCHLD-1)) != 0
		}
	}
	return status
}

// readMemoryStatus returns the status of a process, and the thread that it was read from. Once the main
// thread has exited, only the files of the other threads show the memory that they all share.
func (p *process) readMemoryStatus(h *host, into *buffer) (status processStatus, thread int) {
	status = readStatus(h.procRoot, p.pid, into)
	if status.resident > 0 || status.threads <= 1 {
		return status, p.pid
	}
	entries, _ := os.ReadDir(h.procPath(p.pid, "task"))
	for _, entry := range entries {
		thread, _ = strconv.Atoi(entry.Name())
		status = readStatus(h.procRoot, thread, into)
		if status.resident > 0 {
			break
		}
	}
	return status, thread
}

// readZombieSignals notes whether a process ignored SIGCHLD. The kernel itself sets that for the init of
// a PID namespace as it exits, so there it says nothing of the program.
func readZombieSignals(pid int, exit *Exit) {
	text, _ := procfile.Read(strconv.Itoa(pid) + "/status")
	status := parseStatus(text)
	if status.ignoresSIGCHLD && !status.namespaceInit {
		exit.IgnoredSIGCHLD = record.Known(1)
	}
}
