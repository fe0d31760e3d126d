package sampler

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

// host is what meters need to know about the machine.
type host struct {
	procRoot      string
	vmstatPath    string
	procfs        func() (procfs.FS, error)
	self          int
	pageBytes     int64
	hugePageBytes int64
	cpus          func() int64
	hasSwap       func() bool
	alwaysHuge    func() bool // programs get huge pages without asking

	mutex      sync.Mutex
	hugeFaults record.Int
	hugeReadAt time.Time
}

func newHost(procRoot string) *host {
	page := int64(os.Getpagesize())
	return &host{
		procRoot:      procRoot,
		vmstatPath:    filepath.Join(procRoot, "vmstat"),
		procfs:        sync.OnceValues(func() (procfs.FS, error) { return procfs.NewFS(procRoot) }),
		self:          os.Getpid(),
		pageBytes:     page,
		hugePageBytes: page * (page / 8), // what one page of page-table entries maps
		cpus:          sync.OnceValue(onlineCPUs),
		hasSwap:       hasSwap,
		alwaysHuge:    sync.OnceValue(alwaysHuge),
	}
}

// chargeBatchBytes is how much a CPU charges to a cgroup at once.
func (h *host) chargeBatchBytes() int64 { return 64 * h.pageBytes }

// lagBytes is how far a memory counter can be from the truth. The kernel lets each CPU keep 64 pages
// to itself, and flushes for a reader only once as many again have been announced.
func (h *host) lagBytes() int64 { return 2 * h.chargeBatchBytes() * h.cpus() }

// processLagBytes is the same for a process's counters, whose batch grows with the number of CPUs.
func (h *host) processLagBytes() int64 { return max(h.lagBytes(), 2*h.cpus()*h.cpus()*h.pageBytes) }

// hugeFaultCount returns how many page faults on the whole host have mapped a huge page, as of at
// most maxAge ago.
func (h *host) hugeFaultCount(maxAge time.Duration) record.Int {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if time.Since(h.hugeReadAt) >= maxAge {
		h.hugeReadAt = time.Now()
		h.hugeFaults = h.readVMStat("thp_fault_alloc", new(buffer))
	}
	return h.hugeFaults
}

// readVMStat returns one of the host's counters of memory events.
func (h *host) readVMStat(key string, into *buffer) record.Int {
	fd, err := openAt(unix.AT_FDCWD, h.vmstatPath, unix.O_RDONLY)
	if err != nil {
		return record.Int{}
	}
	defer unix.Close(fd)
	text, _ := readList(fd, into)
	return valueOf(text, key)
}

// onlineCPUs differs from runtime.NumCPU, which counts only those that this process may use.
func onlineCPUs() int64 {
	text, _ := os.ReadFile("/sys/devices/system/cpu/online")
	list := strings.TrimSpace(string(text))
	last, _ := strconv.Atoi(list[strings.LastIndexAny(list, ",-")+1:])
	return int64(max(last+1, runtime.NumCPU()))
}

func alwaysHuge() bool {
	text, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	return strings.Contains(string(text), "[always]")
}

func hasSwap() bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) != nil || info.Totalswap > 0
}
