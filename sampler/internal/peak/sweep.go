package peak

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/cgroupfs"
)

// Sweep drops the entries of cgroups that no longer exist, and returns their number. It also removes
// the unused trackers of other versions.
func (t *Tracker) Sweep() (int, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.header == nil {
		return 0, os.ErrClosed
	}
	t.pin.removeOtherVersions()
	return t.sweep()
}

// makeRoom sweeps a full map, at most once a second.
func (t *Tracker) makeRoom() {
	t.sweeping.Lock()
	defer t.sweeping.Unlock()
	if time.Since(t.lastSweep) >= time.Second {
		_, _ = t.sweep()
		t.lastSweep = time.Now()
	}
}

// fileIDKernfs is the type of a file handle that holds a cgroup's id.
const fileIDKernfs = 0xfe

// sweep asks the kernel whether each id still has a cgroup.
// A walk of the directories would miss the cgroups of collectors
// in other cgroup namespaces, and those made during the walk.
func (t *Tracker) sweep() (dropped int, _ error) {
	keys := t.keys()
	if len(keys) == 0 {
		return 0, nil
	}
	hierarchy, err := openMemoryHierarchy()
	if err != nil {
		return 0, fmt.Errorf("sweeping the tracker: %w", err)
	}
	defer hierarchy.Close()
	for _, key := range keys {
		handle := unix.NewFileHandle(fileIDKernfs, binary.NativeEndian.AppendUint64(nil, key&^startKey))
		fd, err := unix.OpenByHandleAt(int(hierarchy.Fd()), handle, unix.O_PATH|unix.O_CLOEXEC)
		switch {
		case err == nil:
			_ = unix.Close(fd)
		case !errors.Is(err, unix.ESTALE):
			return dropped, fmt.Errorf("sweeping the tracker needs CAP_DAC_READ_SEARCH: %w", err)
		case key&startKey != 0:
			remove(t, entriesMap, key)
		default:
			t.unwatch(key)
			if remove(t, entriesMap, key) {
				dropped++
			}
		}
	}
	return dropped, nil
}

// keys lists the map. The kernel starts again from the top when the key in hand has been deleted
// meanwhile, so a key can repeat, and the walk needs a limit.
func (t *Tracker) keys() []uint64 {
	var keys []uint64
	var previous *uint64
	for range 4 * maxEntries {
		var key uint64
		if element(unix.BPF_MAP_GET_NEXT_KEY, t.maps[entriesMap], previous, &key, 0) != nil {
			break
		}
		keys = append(keys, key)
		previous = &key
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// openMemoryHierarchy opens the mount that has the memory controller. No other will do, since each
// hierarchy numbers its cgroups by itself.
func openMemoryHierarchy() (*os.File, error) {
	mounts, err := cgroupfs.Mounts()
	if err != nil {
		return nil, err
	}
	for _, m := range mounts {
		_, hasMemory := m.SuperOptions["memory"]
		if m.FSType == "cgroup2" {
			controllers, _ := os.ReadFile(filepath.Join(m.MountPoint, "cgroup.controllers"))
			hasMemory = slices.Contains(strings.Fields(string(controllers)), "memory")
		}
		if hasMemory {
			return os.Open(m.MountPoint)
		}
	}
	return nil, errors.New("no memory cgroup hierarchy is mounted")
}
