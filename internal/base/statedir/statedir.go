// Package statedir names the files in which a collector keeps the journals of its open steps.
// Package gather writes them. The daemon must recognise them, because it shares a directory with them
// and must not let go of a state directory that still has some.
package statedir

import (
	"path/filepath"
	"strings"
)

const (
	// JournalSuffix ends the name of a journal.
	JournalSuffix = ".jsonl"
	// ContinuationSuffix follows a journal's name in that of the file where it goes on once its disk is full.
	ContinuationSuffix = ".rest"
)

// JournalDir returns the directory of the journals, given that of the node's store.
func JournalDir(storeDir string) string { return filepath.Join(storeDir, "open") }

// IsJournal reports whether a file of this name is a journal.
func IsJournal(name string) bool { return strings.HasSuffix(name, JournalSuffix) }

// BelongsToJournal reports whether a file of this name is a journal or the continuation of one.
func BelongsToJournal(name string) bool {
	return IsJournal(strings.TrimSuffix(name, ContinuationSuffix))
}
