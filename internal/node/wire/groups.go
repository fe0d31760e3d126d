package wire

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// PeerGroups returns the supplementary groups that the peer had when it connected. Asking the kernel
// needs no name service, so it also holds for groups from LDAP.
func (c *Conn) PeerGroups() ([]uint32, error) {
	groups := make([]uint32, 64)
	err := c.control(func(fd int) error {
		for {
			size := uint32(4 * len(groups))
			// x/sys/unix has no wrapper for this option. On ERANGE the kernel sets size to what it needs.
			_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
				uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
			switch {
			case errno == 0:
				groups = groups[:size/4]
				return nil
			case errors.Is(errno, unix.ERANGE):
				groups = make([]uint32, size/4)
			default:
				groups = nil
				return errno
			}
		}
	})
	return groups, err
}
