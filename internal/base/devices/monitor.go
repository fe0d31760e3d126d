package devices

import (
	"slices"
	"sync"
	"time"

	"github.com/acctd/acctd/internal/base/devices/gpu"
)

const (
	// leastGap is the least time between two reads, since each takes a lock in the driver that programs need too.
	leastGap = 100 * time.Millisecond
	// finalWait is how long the end of a task waits for a read. One that is older than that is not waited for.
	finalWait = 300 * time.Millisecond
	// lookInterval is how often a node without devices looks for some, when a task starts.
	lookInterval = time.Minute
	// claimTime is how long the account of a process that has exited waits for its task.
	claimTime    = 2 * time.Minute
	maxUnclaimed = 4096
)

// Monitor reads a node's GPUs while it has tasks. It is safe for concurrent use.
type Monitor struct {
	Find func() []gpu.Reader
	// Linger is how long it holds the devices after the last task. Patience is how long a read may take before
	// its reader is closed, and Retry the pause after a failure.
	Linger, Patience, Retry time.Duration
	// SeesAllPIDs says that this process is in the host's PID namespace, in which the drivers name processes.
	SeesAllPIDs bool

	mu        sync.Mutex
	makers    []*maker
	lookedAt  time.Time
	tasks     map[*Task]bool
	since     time.Time // when the devices were taken up; zero while they are not held
	idle      *time.Timer
	lastPoll  time.Time
	unclaimed []*account
}

// maker is the state of one reader.
type maker struct {
	reader  gpu.Reader
	devices []*device

	wanted   bool      // a read is to begin
	running  bool      // a goroutine reads, or waits for its turn
	began    time.Time // of the read under way, or the last
	reading  bool
	done     chan struct{} // closed when the next read to begin has been taken in
	readAt   time.Time     // when the last good read began
	failedAt time.Time
	accounts bool // the driver keeps records
}

// device is one GPU as of its last read.
type device struct {
	gpu.Device
	accounts []*account // of its live processes
}

// findMakers reports whether there are devices. The caller holds m.mu.
func (m *Monitor) findMakers() bool {
	if len(m.makers) == 0 && time.Since(m.lookedAt) > lookInterval {
		m.lookedAt = time.Now()
		for _, reader := range m.Find() {
			m.makers = append(m.makers, &maker{reader: reader, done: make(chan struct{})})
		}
	}
	return len(m.makers) > 0
}

// ask has every maker's devices read soon. The caller holds m.mu.
func (m *Monitor) ask() {
	for _, k := range m.makers {
		if k.wanted = time.Since(k.failedAt) > m.Retry; k.wanted && !k.running {
			k.running = true
			go m.read(k)
		}
	}
}

func (m *Monitor) read(k *maker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for k.wanted {
		if pause := leastGap - time.Since(k.began); pause > 0 {
			m.mu.Unlock()
			time.Sleep(pause)
			m.mu.Lock()
			continue
		}
		since, done := m.since, k.done
		request := gpu.Request{SinceUS: since.UnixMicro()}
		for task := range m.tasks {
			request.PIDs = append(request.PIDs, task.pids...)
		}
		k.wanted, k.reading, k.began, k.done = false, true, time.Now(), make(chan struct{})
		m.mu.Unlock()
		watchdog := time.AfterFunc(m.Patience, k.reader.Close)
		devices, err := k.reader.Read(request)
		watchdog.Stop()
		m.mu.Lock()
		k.reading = false
		switch {
		case m.since != since: // the devices were let go of meanwhile, perhaps before the read had taken them
			k.reader.Close()
		case err != nil:
			k.reader.Close()
			k.failedAt, k.wanted = time.Now(), false
		default:
			m.takeIn(k, devices)
		}
		close(done)
	}
	k.running = false
}

// takeIn books one read to the accounts. The caller holds m.mu.
func (m *Monitor) takeIn(k *maker, read []gpu.Device) {
	k.readAt, k.accounts = k.began, false
	for i := range read {
		at := slices.IndexFunc(k.devices, func(d *device) bool { return d.UUID == read[i].UUID })
		if at < 0 {
			at, k.devices = len(k.devices), append(k.devices, new(device))
		}
		k.devices[at].Device, k.accounts = read[i], k.accounts || read[i].Accounting
		m.unclaimed = append(m.unclaimed, k.devices[at].book(k.began)...)
	}
	m.unclaimed = slices.DeleteFunc(m.unclaimed, func(a *account) bool { return a.ended() && time.Since(a.endedAt) > claimTime })
	m.unclaimed = m.unclaimed[max(len(m.unclaimed)-maxUnclaimed, 0):]
}

// awaitRead waits briefly for a read that begins after now. It skips makers whose reads fail or hang.
func (m *Monitor) awaitRead() {
	m.mu.Lock()
	m.ask()
	var awaited []chan struct{}
	for _, k := range m.makers {
		if k.wanted && (!k.reading || time.Since(k.began) < finalWait) {
			awaited = append(awaited, k.done)
		}
	}
	m.mu.Unlock()
	limit := time.After(finalWait)
	for _, done := range awaited {
		select {
		case <-done:
		case <-limit:
			return
		}
	}
}

// Close lets go of the devices now, if no task is open.
func (m *Monitor) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.tasks) > 0 {
		return
	}
	m.since, m.unclaimed = time.Time{}, nil
	for _, k := range m.makers {
		k.reader.Close()
		k.wanted, k.devices = false, nil
	}
}
