package testenv

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"syscall"
)

// programDir returns a directory that all may read and that only this user can have written to.
func programDir(root string) (string, error) {
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("acctd-test-%d-%08x", os.Geteuid(), crc32.ChecksumIEEE([]byte(root))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	var stat syscall.Stat_t
	if err := syscall.Lstat(dir, &stat); err != nil || int(stat.Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s belongs to another user; remove it", dir)
	}
	return dir, nil
}
