package testenv

import (
	"errors"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// NeedTracker needs what exact peaks need besides a memory cgroup: the kernel's BTF, and a root that
// may use eBPF.
func NeedTracker(tb testing.TB) {
	tb.Helper()
	NeedRoot(tb)
	_, err := os.Stat("/sys/kernel/btf/vmlinux")
	Need(tb, err == nil, "a kernel with BTF")
	var ids [2]uint32
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_LINK_GET_NEXT_ID, uintptr(unsafe.Pointer(&ids)), unsafe.Sizeof(ids))
	Need(tb, errno == 0 || errors.Is(errno, unix.ENOENT), "the privileges for eBPF ("+errno.Error()+")")
}
