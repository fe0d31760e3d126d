package peak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// maxWait is how long a collector waits for another, which may have been stopped, before it goes on
// without sharing.
const maxWait = 10 * time.Second

// joinOrMake lets one of the collectors that start together load the tracker, while the others wait.
//
// Each makes a marker, which is a tiny BPF map with the tracker's name. The one whose marker has the
// lowest id loads.
// Unlike a lock file, that works across containers, needs no directory, and dies with its holder.
func joinOrMake(ctx context.Context, name string, pin *pin, load func(alone bool) (*Tracker, error)) (*Tracker, error) {
	if t := join(name, pin); t != nil {
		return t, nil
	}
	defer liftMemoryLock()()
	marker, err := ebpf.NewMap(&ebpf.MapSpec{Name: name, Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	switch {
	case errors.Is(err, unix.EPERM):
		return nil, denied()
	case err != nil:
		return nil, fmt.Errorf("exact peaks need a kernel built with CONFIG_BPF_SYSCALL: %w", err)
	}
	defer marker.Close()
	var own mapInfo
	if err := describe(marker.FD(), &own); err != nil {
		return nil, err
	}
	waiting, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	for {
		first := firstMarker(name, own.id)
		if t := join(name, pin); t != nil {
			return t, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if first == own.id || waiting.Err() != nil {
			return load(first == own.id)
		}
		await(waiting, func() bool { return describeID(unix.BPF_MAP_GET_FD_BY_ID, first, &mapInfo{}) != nil })
	}
}

func firstMarker(name string, own uint32) uint32 {
	for id := range objectIDs(unix.BPF_MAP_GET_NEXT_ID) {
		if id >= own {
			break
		}
		var info mapInfo
		if describeID(unix.BPF_MAP_GET_FD_BY_ID, id, &info) == nil && unix.ByteSliceToString(info.name[:]) == name {
			return id
		}
	}
	return own
}

// await polls, since neither a BPF object's end nor flock can be waited for with a deadline.
func await(ctx context.Context, done func() bool) {
	for pause := time.Millisecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// join returns the tested tracker of that name, pinned or else held open by another collector.
func join(name string, pin *pin) *Tracker {
	if t := joinLink(name, pin.open()); t != nil {
		return t
	}
	for id := range objectIDs(unix.BPF_LINK_GET_NEXT_ID) {
		var info linkInfo
		if describeID(unix.BPF_LINK_GET_FD_BY_ID, id, &info) != nil {
			continue
		}
		if _, ours := mapsOf(info.program, name); !ours {
			continue
		}
		if l, err := link.NewFromID(link.ID(id)); err == nil {
			if t := joinLink(name, l); t != nil {
				return t
			}
		}
	}
	return nil
}

// mapsOf returns a program's maps, if it has that name.
func mapsOf(program uint32, name string) (_ []uint32, ours bool) {
	var ids [maxProgramMaps]uint32
	info := programInfo{mapCount: maxProgramMaps, mapIDs: &ids}
	err := describeID(unix.BPF_PROG_GET_FD_BY_ID, program, &info)
	return ids[:min(info.mapCount, maxProgramMaps)], err == nil && unix.ByteSliceToString(info.name[:]) == name
}

// joinLink returns the tracker that l attaches, or closes l and returns nil. l may be nil.
func joinLink(name string, l link.Link) *Tracker {
	if l == nil {
		return nil
	}
	t := &Tracker{name: name, link: l}
	if t.openHeader() != nil || t.openListed() != nil {
		_ = t.release()
		return nil
	}
	return t
}

// openHeader fails for a tracker that has not passed its self-test.
func (t *Tracker) openHeader() error {
	info, err := t.link.Info()
	if err != nil {
		return err
	}
	ids, ours := mapsOf(uint32(info.Program), t.name)
	at := slices.IndexFunc(ids, func(id uint32) bool {
		var info mapInfo
		return describeID(unix.BPF_MAP_GET_FD_BY_ID, id, &info) == nil && unix.ByteSliceToString(info.name[:]) == headerMap
	})
	if !ours || at < 0 {
		return errors.New("not a tracker")
	}
	fd, err := openID(unix.BPF_MAP_GET_FD_BY_ID, ids[at])
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if t.header, err = mapHeader(fd); err != nil {
		return err
	}
	tested := atomic.LoadUint64(&t.header.Tested)
	if tested == 0 {
		return errors.New("not tested yet")
	}
	t.hook = hooks()[tested-1]
	return nil
}

// openListed opens the maps and the links that the header lists. It fails if the last user is closing them.
func (t *Tracker) openListed() error {
	for i := range processPrograms() {
		if t.header.Links[i] == 0 {
			break
		}
		l, err := link.NewFromID(link.ID(t.header.Links[i]))
		if err != nil {
			return err
		}
		t.processLinks = append(t.processLinks, l)
	}
	for _, id := range t.header.Maps {
		fd, err := openID(unix.BPF_MAP_GET_FD_BY_ID, id)
		if errors.Is(err, unix.ENOENT) && !t.findsRanks() && len(t.maps) > entriesMap { // no program uses it
			fd, err = -1, nil
		}
		if err != nil {
			return err
		}
		t.maps = append(t.maps, fd)
	}
	return t.mapSlots()
}
