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
func Read(path string) ([]byte, error) {
	fd, err := unix.Open("/proc/"+path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: "/proc/" + path, Err: err}
	}
	defer unix.Close(fd)
	for text := make([]byte, 0, 2048); ; text = slices.Grow(text, len(text)) {
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: "/proc/" + path, Err: err}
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

func parseStart(stat []byte) (uint64, error) {
	const afterName = 19 // the 22nd field; the name, which is the 2nd, may hold spaces and brackets
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= afterName {
		return 0, fmt.Errorf("%.40q is not a process's stat file", stat)
	}
	return strconv.ParseUint(string(fields[afterName]), 10, 64)
}
