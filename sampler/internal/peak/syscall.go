package peak

import (
	"errors"
	"iter"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The library's wrappers for these calls allocate, or read /proc for each object. Ours run for every
// poll of a task, and over every BPF object of the host.

func bpf[Attr any](command uintptr, attr *Attr) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}

// element looks up, stores or deletes an entry, or with BPF_MAP_GET_NEXT_KEY finds the next key.
func element[Key, Value any](command uintptr, fd int, key *Key, value *Value, flags uint64) error {
	attr := struct {
		fd, _ uint32
		key   *Key
		value *Value
		flags uint64
	}{fd: uint32(fd), key: key, value: value, flags: flags}
	// These never wait, so Go's scheduler need not know. Telling it would wake its monitor thread at every poll.
	_, _, errno := unix.RawSyscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if errno != 0 {
		return errno
	}
	return nil
}

func lookUp[Key, Value any](t *Tracker, which int, key Key, value *Value) bool {
	return t.header != nil && element(unix.BPF_MAP_LOOKUP_ELEM, t.maps[which], &key, value, 0) == nil
}

// remove reports whether there was such an entry. Of several callers, only one hears that.
func remove[Key any](t *Tracker, which int, key Key) bool {
	return t.header != nil && element[Key, byte](unix.BPF_MAP_DELETE_ELEM, t.maps[which], &key, nil, 0) == nil
}

// maxProgramMaps is more than any of the tracker's programs uses.
const maxProgramMaps = 16

// The starts of the kernel's bpf_link_info, bpf_prog_info and bpf_map_info.
type (
	linkInfo struct{ _, _, program uint32 }

	programInfo struct {
		_        [13]uint32
		mapCount uint32
		mapIDs   *[maxProgramMaps]uint32
		name     [unix.BPF_OBJ_NAME_LEN]byte
	}

	mapInfo struct {
		_, id      uint32
		_, _       uint32
		maxEntries uint32
		_          uint32
		name       [unix.BPF_OBJ_NAME_LEN]byte
	}
)

func describe[Info any](fd int, info *Info) error {
	_, err := bpf(unix.BPF_OBJ_GET_INFO_BY_FD, &struct {
		fd, size uint32
		info     *Info
	}{uint32(fd), uint32(unsafe.Sizeof(*info)), info})
	return err
}

func openID(command uintptr, id uint32) (int, error) { return bpf(command, &[3]uint32{id}) }

func describeID[Info any](command uintptr, id uint32, info *Info) error {
	fd, err := openID(command, id)
	if err != nil {
		return err
	}
	return errors.Join(describe(fd, info), unix.Close(fd))
}

// objectIDs lists the host's links or maps in ascending order. Without CAP_SYS_ADMIN it lists none.
func objectIDs(command uintptr) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		var attr struct{ after, next, _ uint32 }
		for ; ; attr.after = attr.next {
			if _, err := bpf(command, &attr); err != nil || !yield(attr.next) {
				return
			}
		}
	}
}
