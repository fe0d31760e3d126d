package store

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestNoWALWhereOthersMayRead(t *testing.T) {
	const exports = "# /var\n/home\t*(rw)\r\n/srv/with\\040space 10.0.0.0/8(ro)\n\"/opt/quoted dir/\" *\n\n"
	for dir, want := range map[string]bool{
		"/home": true, "/home/u/.local/state/acctd/n1": true, "/srv/with space/n1": true, "/opt/quoted dir/n1": true,
		"/homework": false, "/var/lib/acctd/n1": false, "/srv/with": false,
	} {
		same(t, dir, isExported(dir, exports), want)
	}
	same(t, "an exported root", isExported("/var/lib/acctd", "/ *(ro)"), true)
	same(t, "a file system of an unknown kind", journalMode("/proc/absent/n1"), "truncate")
}

func TestMovedStoreChangesItsMode(t *testing.T) {
	dir := t.TempDir()
	for i, mode := range []string{"wal", "truncate", "wal"} {
		s := openIn(t, dir, mode)
		commit(t, s, Batch{Tasks: job("1", i+1)})
		same(t, "whether there is a log", hasContent(s.w.path+"-wal"), mode == "wal")
		same(t, "tasks", allTasks(t, s), job("1", i+1))
		must(t, s.Close())
	}
}

func TestReadingAcrossANetwork(t *testing.T) {
	wantMode := func(path, want string) {
		t.Helper()
		mode, err := readingMode(path, false)
		must(t, err)
		same(t, "mode", mode, want)
		db := newDatabase(path, mode, 1, maxPageRows)
		defer db.Close()
		same(t, "tasks", allTasks(t, merged{db}), job("1", 2))
	}
	s := openIn(t, t.TempDir(), "wal")
	commit(t, s, Batch{Tasks: job("1", 2)})
	_, err := readingMode(s.w.path, false)
	wantError(t, err, "only its own node")
	must(t, s.Close())
	before := files(t, s.dir)
	wantMode(s.w.path, unlocked)
	same(t, "files", files(t, s.dir), before)

	s = openIn(t, t.TempDir(), "truncate")
	commit(t, s, Batch{Tasks: job("1", 2)})
	wantMode(s.w.path, "ro")

	// A copy that is taken in the middle of a large commit is what a node that dies leaves.
	dead := filepath.Join(t.TempDir(), fileName)
	must(t, s.w.write(t.Context(), true, func() error {
		must(t, s.w.exec("DELETE FROM tasks"))
		must(t, s.w.exec("INSERT INTO histories VALUES ('large', 0, zeroblob(4<<20))"))
		return os.CopyFS(filepath.Dir(dead), os.DirFS(s.dir))
	}))
	mode, _ := readingMode(dead, false)
	same(t, "the mode for a fresh journal", mode, "ro")
	long := time.Now().Add(-2 * abandonedAfter)
	must(t, os.Chtimes(dead+"-journal", long, long))
	wantMode(dead, "rw")
}
