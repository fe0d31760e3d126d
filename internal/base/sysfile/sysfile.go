// Package sysfile reads the small files in which drivers show their devices.
package sysfile

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/acctd/acctd/record"
)

// Root returns the directory that holds the devices' sys and dev. A container may have the host's elsewhere.
func Root() string { return cmp.Or(os.Getenv("ACCTD_DEVICE_ROOT"), "/") }

// Text is empty for a file that cannot be read.
func Text(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

// Number is unknown for a file that cannot be read or holds none.
func Number(path ...string) record.Int {
	if n, err := strconv.ParseInt(Text(path...), 10, 64); err == nil && n >= 0 {
		return record.Known(n)
	}
	return record.Int{}
}
