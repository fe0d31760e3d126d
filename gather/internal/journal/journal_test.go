package journal

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"
)

func TestJournalGoesOnInTheSpareDirectoryAndIsTakenOverWhole(t *testing.T) {
	dirs := Dirs{Main: t.TempDir(), Spare: t.TempDir()}
	j, err := dirs.Create("step", Begin{Boot: "boot"})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := dirs.Create("step", Begin{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second journal of the name gave %v", err)
	}
	path := j.file.Name()
	if _, _, err := dirs.TakeOver(path); !errors.Is(err, ErrNotAbandoned) {
		t.Errorf("a living owner's journal gave %v", err)
	}
	j.Append(Entry{Task: &Task{ID: "a"}})
	_ = j.file.Close() // writes now fail, as on a full disk
	j.Append(Entry{Task: &Task{ID: "b"}})
	j.Close()

	if paths, err := dirs.Paths(); err != nil || !slices.Equal(paths, []string{path}) {
		t.Errorf("the journals are %v, %v", paths, err)
	}
	j, replay, err := dirs.TakeOver(path)
	if err != nil || replay.Begin.Boot != "boot" || !slices.Equal(replay.TaskIDs, []string{"a", "b"}) {
		t.Fatalf("got %+v, %v", replay, err)
	}
	j.Remove()
	for _, dir := range []string{dirs.Main, dirs.Spare} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("%v is left in %s", left, dir)
		}
	}
}

func TestChildUsageKeepsItsKeysAndTakesOthers(t *testing.T) {
	sum := ChildUsage{Ranks: 1}
	for i, key := range []string{"cpu_user_us", "cpu_system_us", "major_faults", "read_bytes", "write_bytes", "new"} {
		sum.Add(key, int64(i+1))
	}
	earlier := sum
	sum.Add("new", 10)
	text, err := json.Marshal(earlier)
	want := `{"ranks":1,"cpu_user_us":1,"cpu_system_us":2,"major_faults":3,"read_bytes":4,"write_bytes":5,` +
		`"others":{"new":6}}`
	if err != nil || string(text) != want || sum.Of("new") != 16 || sum.Of("read_bytes") != 4 {
		t.Errorf("got %s, %v, and then %+v", text, err, sum)
	}
}
