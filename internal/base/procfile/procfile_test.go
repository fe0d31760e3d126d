package procfile

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"testing"

	"github.com/prometheus/procfs"
)

func TestAgreesWithTheLibrary(t *testing.T) {
	self, err := procfs.Self()
	if err != nil {
		t.Fatal(err)
	}
	stat, _ := self.Stat()
	if got, err := StartTicks(os.Getpid()); err != nil || got != stat.Starttime {
		t.Errorf("started at %d (%v), want %d", got, err, stat.Starttime)
	}
	status, err := Read("self/status")
	if got := Value(status, "PPid"); err != nil || got != strconv.Itoa(stat.PPID) {
		t.Errorf("the parent is %q (%v), want %d", got, err, stat.PPID)
	}
	if _, err := StartTicks(-1); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("for no process: %v", err)
	}
}

func FuzzNameCannotMoveTheStart(f *testing.F) {
	f.Add("a) R 1 (b")
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStart([]byte(name))
		stat := "7 (" + name + ") S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0\n"
		if got, err := parseStart([]byte(stat)); err != nil || got != 4242 {
			t.Errorf("got %d (%v)", got, err)
		}
	})
}
