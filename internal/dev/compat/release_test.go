package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/config"
	"github.com/acctd/acctd/internal/node/destination"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// release is a folder in testdata/releases.
type release string

func releasesDir(t *testing.T) string { return filepath.Join(testenv.Root(t), "testdata", "releases") }

func TestEveryReleaseOpensWhole(t *testing.T) {
	folders, err := os.ReadDir(releasesDir(t))
	if err != nil || len(folders) == 0 {
		t.Fatalf("there is no release: %v", err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			r := release(filepath.Join(releasesDir(t), folder.Name()))
			unread, _ := filepath.Glob(r.golden("*"))
			defer func() {
				if len(unread) > 0 {
					t.Errorf("nothing was read for %v", unread)
				}
			}()
			r.read(t, func(name string, got []byte) {
				t.Helper()
				unread = slices.DeleteFunc(unread, func(path string) bool { return path == r.golden(name) })
				want, err := os.ReadFile(r.golden(name))
				must(t, err)
				if err := linesHold(got, want); err != nil {
					t.Errorf("%s: %v", r.golden(name), err)
				}
			})
		})
	}
}

func (r release) golden(name string) string { return filepath.Join(string(r), "want", name+".jsonl") }

// read shows what this build makes of the release's files, as JSON Lines.
func (r release) read(t *testing.T, show func(name string, got []byte)) {
	c := r.config(t)
	show("config", lines(t, byKey(reflect.ValueOf(c))))

	state := r.copy(t, "state")
	listings := func() {
		for _, command := range []string{"tasks", "steps", "jobs"} {
			show(command, list(t, state, command))
		}
		reader, err := store.OpenAll(t.Context(), state)
		must(t, err)
		show("histories", lines(t, schematest.Collect(t, reader.History(t.Context(), record.Query{}))...))
		if ranks := schematest.Collect(t, reader.History(t.Context(), record.Query{FoundRanks: true})); len(ranks) > 0 { // 1.0.0 has none
			show("rank-histories", lines(t, ranks...))
			show("ranks", list(t, state, "ranks"))
			show("programs", list(t, state, "programs"))
		}
		must(t, reader.Close())
	}
	listings() // as another node reads it, which migrates nothing
	records, err := store.Open(t.Context(), state, c.Node)
	must(t, err)
	show("delivered", deliverBacklog(t, records, c))
	_, err = records.Prune(t.Context(), store.Retention{}) // deletes nothing, and folds the polls
	must(t, errors.Join(err, records.Close()))
	listings()

	left := r.copy(t, "left")
	finishLeftovers(t, left, c.Node)
	show("left-tasks", list(t, left, "tasks"))
	show("left-steps", list(t, left, "steps"))
}

func (r release) config(t *testing.T) config.Config {
	c, err := config.Load(filepath.Join(string(r), "acctd.toml"))
	must(t, err)
	return c
}

// copy returns a copy of a state directory, with the modes that acctd gives it and git does not keep.
func (r release) copy(t *testing.T, name string) string {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join(string(r), name))))
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chmod(path, 0o700))
	}))
	return dir
}

func list(t *testing.T, state, command string) []byte {
	var stderr bytes.Buffer
	cmd := exec.Command(testenv.Acctd(t), command, "--json", "--state-dir", state, "--config", os.DevNull)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("acctd %s: %v: %s", command, err, &stderr)
	}
	return out
}

// finishLeftovers runs a daemon until it has taken in the journals and the Slurm plugin's spool.
func finishLeftovers(t *testing.T, state, node string) {
	settings := filepath.Join(t.TempDir(), "acctd.toml")
	must(t, os.WriteFile(settings, fmt.Appendf(nil, "node=%q\npeak='estimate'\nretention_age='0s'\n", node), 0o600))
	daemon := exec.Command(testenv.Acctd(t), "serve", "--state-dir", state, "--config", settings, "--socket", "socket")
	daemon.Dir, daemon.Stderr = filepath.Dir(settings), t.Output()
	must(t, daemon.Start())
	var running sync.WaitGroup
	alive, died := context.WithCancel(t.Context())
	running.Go(func() {
		defer died()
		if err := daemon.Wait(); err != nil {
			t.Errorf("acctd serve: %v", err)
		}
	})
	defer running.Wait()
	defer func() { _ = daemon.Process.Signal(syscall.SIGTERM) }()
	testenv.Await(t, "the journals and the spool to be taken in", func() bool {
		journals, _ := filepath.Glob(filepath.Join(state, node, "open", "*.jsonl"))
		reports, _ := filepath.Glob(filepath.Join(state, "slurm-spool", "*.json"))
		return len(journals)+len(reports) == 0 || alive.Err() != nil
	})
}

// standIn takes the place of a configured sink's server, which is never contacted.
type standIn struct {
	takes  sinks.Content
	answer func(sinks.Batch) error
}

func (s standIn) Takes() sinks.Content                         { return s.takes }
func (s standIn) Write(_ context.Context, b sinks.Batch) error { return s.answer(b) }
func (standIn) Check(context.Context) error                    { return nil }
func (standIn) Rest()                                          {}

// deliver flushes the store to the stand-in of one sink, and returns how the sink stood before.
func deliver(t *testing.T, from *store.Store, table config.Sink, answer func(sinks.Batch) error) (sinks.Status, error) {
	target := destination.Targets([]config.Sink{table})[0]
	target.Sink = standIn{target.Takes(), answer}
	delivery, err := sinks.New(from, nil, target)
	must(t, err)
	before := delivery.Status(t.Context())[0]
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = delivery.Run(ctx) })
	defer running.Wait()
	defer stop()
	return before, delivery.Flush(ctx)
}

// deliverBacklog returns each sink's status and what it is then given. That shows its name, its
// cursor and the memo that deltas start from.
func deliverBacklog(t *testing.T, from *store.Store, c config.Config) (out []byte) {
	for _, table := range c.Sinks {
		var got sinks.Batch
		status, err := deliver(t, from, table, func(b sinks.Batch) error {
			got.Tasks, got.Steps = append(got.Tasks, b.Tasks...), append(got.Steps, b.Steps...)
			got.Ranks, got.Programs = append(got.Ranks, b.Ranks...), append(got.Programs, b.Programs...)
			got.Samples = slices.Concat(got.Samples, b.Samples, b.RankSamples)
			return nil
		})
		must(t, err)
		out = slices.Concat(out, lines(t, status), lines(t, got.Tasks...), lines(t, got.Steps...),
			lines(t, got.Ranks...), lines(t, got.Programs...), lines(t, got.Samples...))
	}
	return out
}

// byKey returns a configuration by the keys of its file.
func byKey(v reflect.Value) any {
	switch value := v.Interface().(type) {
	case config.Duration:
		return value.String()
	case config.Size:
		return value.Bytes
	case []config.Sink:
		var tables []any
		for _, sink := range value {
			tables = append(tables, byKey(reflect.ValueOf(sink)))
		}
		return tables
	case config.Config, config.Sink:
		table := map[string]any{}
		for _, field := range reflect.VisibleFields(v.Type()) {
			if key := field.Tag.Get("toml"); key != "" && key != "-" {
				table[key] = byKey(v.FieldByIndex(field.Index))
			}
		}
		return table
	}
	return v.Interface()
}

func lines[T any](t *testing.T, rows ...T) []byte {
	var out bytes.Buffer
	for _, row := range rows {
		must(t, json.NewEncoder(&out).Encode(row))
	}
	return out.Bytes()
}

// linesHold returns an error unless got has the lines of want, but for keys that a later build adds.
func linesHold(got, want []byte) error {
	decode := func(text []byte) (rows []any, err error) {
		d := json.NewDecoder(bytes.NewReader(text))
		for d.UseNumber(); err == nil && d.More(); {
			rows = append(rows, nil)
			err = d.Decode(&rows[len(rows)-1])
		}
		return rows, err
	}
	gotRows, errGot := decode(got)
	wantRows, errWant := decode(want)
	return errors.Join(errGot, errWant, holds("lines", gotRows, wantRows))
}

func holds(path string, got, want any) error {
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key := range want {
			if _, has := object[key]; !has {
				return fmt.Errorf("%s has lost the key %s", path, key)
			}
			if err := holds(path+"."+key, object[key], want[key]); err != nil {
				return err
			}
		}
	case []any:
		items, is := got.([]any)
		if !is || len(items) != len(want) {
			return fmt.Errorf("%s has %d items, want a list of %d", path, len(items), len(want))
		}
		for i := range want {
			if err := holds(fmt.Sprintf("%s[%d]", path, i), items[i], want[i]); err != nil {
				return err
			}
		}
	default:
		if !reflect.DeepEqual(got, want) {
			return fmt.Errorf("%s is %#v, want %#v", path, got, want)
		}
	}
	return nil
}
