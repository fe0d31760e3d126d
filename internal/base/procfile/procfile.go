// Package procfile reads the few things about a process that the start of every task needs. Going
// through package os and a full parser costs four times the system calls.
package procfile

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Read returns a file below /proc whose text the kernel makes in one piece.
func Read(path string) ([]byte, error) { return ReadIn(unix.AT_FDCWD, "/proc/"+path) }

// ReadIn is [Read] for a file in a directory of /proc that is held open.
func ReadIn(dir int, path string) ([]byte, error) {
	fd, err := unix.Openat(dir, path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	for text := make([]byte, 0, 2048); ; text = slices.Grow(text, len(text)) {
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		text = text[:len(text)+n]
		if len(text) < cap(text) {
			return text, nil
		}
	}
}

// Value returns what follows "key:" on a line other than the first of a file such as status. The
// first holds the process's name, which could say anything.
func Value(text []byte, key string) string {
	_, rest, _ := bytes.Cut(text, []byte("\n"+key+":"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(bytes.TrimSpace(value))
}

// StartTicks returns when a process started, in hundredths of a second since boot.
func StartTicks(pid int) (uint64, error) {
	stat, err := Read(strconv.Itoa(pid) + "/stat")
	if err != nil {
		return 0, err
	}
	return parseStart(stat)
}

// ForkedWithoutExec is the flag of a process that still runs its parent's program: PF_FORKNOEXEC.
const ForkedWithoutExec = 0x40

// HasCalledExec reports whether a process is known to run a program of its own.
func HasCalledExec(pid int) bool {
	const flagsField = 9
	stat, _ := Read(strconv.Itoa(pid) + "/stat")
	flags, err := statField(stat, flagsField)
	return err == nil && flags&ForkedWithoutExec == 0
}

func parseStart(stat []byte) (uint64, error) {
	const startField = 22
	return statField(stat, startField)
}

// statField counts from 1, as the manual does. The name, which is field 2, may hold spaces and brackets.
func statField(stat []byte, number int) (uint64, error) {
	afterName := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(afterName) <= number-3 {
		return 0, fmt.Errorf("%.40q is not a process's stat file", stat)
	}
	return strconv.ParseUint(string(afterName[number-3]), 10, 64)
}
