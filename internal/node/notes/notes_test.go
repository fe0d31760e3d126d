package notes

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/wire"
	"github.com/acctd/acctd/record"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAnExitThatIsWrittenWithNoDaemonReachesTheNext(t *testing.T) {
	storeDir := t.TempDir()
	first, err := Open(storeDir)
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(first.root.Name()) })
	note := first.Create("task")
	first.Close()

	sent := gather.Exit{Code: record.Known(3), At: record.AtUnixMilli(record.Known(1000))}
	sent.Used.ReadBytes = record.Known(4096)
	must(t, json.NewEncoder(note).Encode(wire.ExitOf("task", sent)))
	must(t, note.Close())

	next, err := Open(storeDir)
	must(t, err)
	lateExit := next.Configure(gather.Options{}).LateExit
	if got, ok := lateExit("task"); !ok || got.Code != sent.Code || got.At != sent.At || got.Used != sent.Used {
		t.Errorf("got %+v (%v), want %+v", got, ok, sent)
	}
	next.Sweep(func(string) bool { return false })
	next.Close()
	if left, _ := os.ReadDir(storeDir); len(left) > 0 {
		t.Errorf("without notes, %v is left", left)
	}
}

func TestADirectoryThatOthersCanEnterIsNotReused(t *testing.T) {
	storeDir, shared := t.TempDir(), t.TempDir()
	must(t, os.Chmod(shared, 0o755))
	must(t, os.Symlink(shared, filepath.Join(storeDir, "notes")))
	dir, err := Open(storeDir)
	must(t, err)
	defer dir.Close()
	if dir.root.Name() == shared {
		t.Errorf("the notes are in %s", shared)
	}
}
