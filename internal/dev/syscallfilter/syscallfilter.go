// Package syscallfilter makes a kernel look older than it is, by having some system calls answer ENOSYS.
package syscallfilter

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// MissingOnRHEL8 returns the calls that acctd uses where it can, and that the kernels of RHEL 8 lack.
func MissingOnRHEL8() []uint32 { return []uint32{unix.SYS_PIDFD_OPEN, unix.SYS_CLONE3} }

// RefuseOnThread makes the calls answer ENOSYS on the calling thread, and in every process that descends from it.
// That cannot be undone, so the goroutine stays locked to the thread, and the thread ends with it.
func RefuseOnThread(calls []uint32) error {
	runtime.LockOSThread()
	// The filter ignores the architecture, since calls that are new since Linux 5.1 have the same number on all.
	const callNumberOffset = 0 // in struct seccomp_data
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: callNumberOffset}}
	for _, call := range calls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})

	// Only root may have a filter and still run setuid programs.
	if os.Geteuid() != 0 {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("giving up new privileges: %w", err)
		}
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("installing a seccomp filter: %w", errno)
	}
	return nil
}
