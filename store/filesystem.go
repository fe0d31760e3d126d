package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/base/filelock"
)

const zfsMagic = 0x2fc12fc1

// isLocal reports whether dir is on a disk or in the memory of this host. What is not known to be
// local is taken to be a network file system.
func isLocal(dir string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic,
		unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}

// isPrivate reports whether only this host can reach dir. SQLite's write-ahead log needs that, as
// its readers share memory with its writer. A head node's /home is local, and exported.
func isPrivate(dir string) bool {
	// What the NFS server exports now, and what it will once it has started.
	lists, _ := filepath.Glob("/etc/exports.d/*.exports")
	var exports string
	for _, path := range append(lists, "/etc/exports", "/var/lib/nfs/etab") {
		text, _ := os.ReadFile(path) // most hosts have none
		exports += string(text) + "\n"
	}
	// The directory may not exist yet. It will then be on the file system of its nearest parent that does.
	rest := ""
	for {
		parent, err := filepath.EvalSymlinks(dir)
		if err == nil || dir == filepath.Dir(dir) {
			return isLocal(parent) && !isExported(filepath.Join(parent, rest), exports)
		}
		rest = filepath.Join(filepath.Base(dir), rest)
		dir = filepath.Dir(dir)
	}
}

func isExported(dir, exports string) bool {
	for line := range strings.Lines(exports) {
		line = strings.TrimSpace(line)
		quoted, err := strconv.QuotedPrefix(line)
		if err != nil {
			quoted = `"` + line[:strings.IndexAny(line+" ", " \t")] + `"`
		}
		export, _ := strconv.Unquote(quoted) // a space may be \040
		if export != "" && strings.HasPrefix(dir+"/", strings.TrimSuffix(export, "/")+"/") {
			return true
		}
	}
	return false
}

// lockFile opens the file at path, which it makes if need be, with an exclusive lock. It fails with
// [filelock.ErrTaken] if another holds the lock.
func lockFile(path string) (*os.File, error) {
	for {
		file, err := filelock.Open(path, os.O_RDWR|os.O_CREATE, filelock.Exclusive)
		if !errors.Is(err, filelock.ErrRemoved) {
			return file, err
		}
	}
}

// awaitLock is lockFile, and waits for another holder until ctx ends.
func awaitLock(ctx context.Context, path string) (*os.File, error) {
	for {
		if file, err := lockFile(path); !errors.Is(err, filelock.ErrTaken) {
			return file, err
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

// HasOneHost reports whether only this host can reach a state directory, so that all stores in it are its own.
func HasOneHost(dir string) bool { return isPrivate(dir) }

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, unix.EINVAL) { // some file systems cannot sync a directory
		return err
	}
	return nil
}

// pause waits a moment for another process.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(5 * time.Millisecond):
		return nil
	}
}
