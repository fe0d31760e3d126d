package sqldb

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

var (
	_ sinks.Sink   = (*Sink)(nil)
	_ store.Reader = (*DB)(nil)
)

var must = schematest.Must

// backend is an empty database of any dialect.
type backend struct {
	store.Reader
	write func(sinks.Batch) error
	prune func(before time.Time) (store.Pruned, error)
}

// runSuite holds what every dialect must do alike.
func runSuite(t *testing.T, open func(*testing.T) backend) {
	for name, test := range map[string]func(*testing.T, backend){
		"every field comes back":     testRoundTrip,
		"users' text stays text":     testText,
		"an end before its start":    testEndFirst,
		"a poorer final record":      testPoorerFinal,
		"the end of a history":       testHistoryKeepsItsBeginning,
		"selectors":                  testSelectors,
		"random records and query":   testAgainstModel,
		"long, nested and cut short": testStreams,
		"prune":                      testPrune,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func TestSQLite(t *testing.T) {
	t.Parallel()
	runSuite(t, func(t *testing.T) backend { return localBackend(t, 1) })
}

// A job's nodes are dealt to three stores, one of which is known only as a Reader, as the daemon is.
func TestMergedStores(t *testing.T) {
	t.Parallel()
	runSuite(t, func(t *testing.T) backend { return localBackend(t, 3) })
}

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	runOnServer(t, testenv.StartPostgreSQL(t))
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	runOnServer(t, testenv.StartMariaDB(t, "max-allowed-packet=1M"))
}

func runOnServer(t *testing.T, server *testenv.SQL) {
	runSuite(t, func(t *testing.T) backend {
		_, url := server.NewDatabase(t)
		sink := newSink(t, url)
		must(t, sink.Check(t.Context()))
		db := openDB(t, url)
		return backend{db,
			func(batch sinks.Batch) error { return sink.Write(t.Context(), batch) },
			func(before time.Time) (store.Pruned, error) { return db.Prune(t.Context(), before) },
		}
	})
	runServerSuite(t, server)
}

func newSink(tb testing.TB, url string) *Sink {
	tb.Helper()
	sink, err := NewSink(url, "")
	must(tb, err)
	tb.Cleanup(sink.Rest)
	return sink
}

func openDB(tb testing.TB, url string) *DB {
	tb.Helper()
	db, err := Open(tb.Context(), url)
	must(tb, err)
	tb.Cleanup(func() { must(tb, db.Close()) })
	return db
}

func localBackend(t *testing.T, count int) backend {
	dir := t.TempDir()
	stores, readers := make([]*store.Store, count), make([]store.Reader, count)
	for i := range stores {
		s, err := store.Open(t.Context(), dir, fmt.Sprint("n", i))
		must(t, err)
		if stores[i], readers[i] = s, s; i == 1 {
			readers[i] = struct{ store.Reader }{s}
		}
	}
	b := backend{Reader: store.Merge(readers...)}
	t.Cleanup(func() { must(t, b.Close()) })
	b.write = func(batch sinks.Batch) error {
		shares := make([]store.Batch, count)
		share := func(node string) *store.Batch { return &shares[int(node[len(node)-1])%count] }
		for _, task := range batch.Tasks {
			share(task.Node).Tasks = append(share(task.Node).Tasks, task)
		}
		for _, step := range batch.Steps {
			share(step.Node).Steps = append(share(step.Node).Steps, step)
		}
		for _, h := range batch.Histories {
			for _, sample := range h.Samples {
				poll := record.Poll{StepKey: h.StepKey, Tasks: []record.TaskSample{{ID: h.ID, Rank: h.Rank, Sample: sample}}}
				share(h.Node).Polls = append(share(h.Node).Polls, poll)
			}
		}
		for i, s := range stores {
			if _, err := s.Commit(t.Context(), shares[i]); err != nil {
				return err
			}
		}
		return nil
	}
	b.prune = func(before time.Time) (all store.Pruned, err error) {
		for _, s := range stores {
			pruned, err := s.Prune(t.Context(), store.Retention{Before: before})
			if all.Tasks, all.Steps = all.Tasks+pruned.Tasks, all.Steps+pruned.Steps; err != nil {
				return all, err
			}
		}
		return all, nil
	}
	return b
}

func equal[T any](t schematest.Fataler, got, want []T) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatal(fmt.Sprintf("row %d of %d (want %d):\n got %+v\nwant %+v", i, len(got), len(want), got[i], want[i]))
		}
	}
	if len(got) != len(want) {
		t.Fatal(fmt.Sprintf("got %d rows, want %d", len(got), len(want)))
	}
}

func allTasks(t *testing.T, r store.Reader) []record.Task {
	t.Helper()
	return schematest.Collect(t, r.Tasks(t.Context(), record.Query{}))
}

// distinct gives every field a value of its own, so that a field without a column fails the test.
func distinct(v reflect.Value, n *int64) {
	*n++
	switch field := v.Addr().Interface().(type) {
	case *record.Int:
		*field = record.Known(math.MaxInt64 - *n)
	case *record.Time:
		*field = record.AtUnixMilli(record.Known(1e12 + *n))
	case *record.Flags:
		*field = record.Flags{record.Leftovers, record.Swapped}
	case *int:
		*field = int(*n)
	case *uint32:
		*field = math.MaxUint32 - 1
	default:
		if v.Kind() == reflect.String {
			v.SetString(fmt.Sprint("v", *n))
			return
		}
		for i := range v.NumField() {
			distinct(v.Field(i), n)
		}
	}
}

func testRoundTrip(t *testing.T, b backend) {
	key := schematest.Key("1", "n1")
	batch := sinks.Batch{Tasks: []record.Task{{ID: "bare", StepKey: key}, {}}, Steps: []record.Step{{ID: "bare", StepKey: key}, {}}}
	var sample record.Sample
	for _, filled := range []any{&batch.Tasks[1], &batch.Steps[1], &sample} {
		distinct(reflect.ValueOf(filled).Elem(), new(int64))
	}
	full := batch.Tasks[1]
	batch.Histories = []record.History{{ID: full.ID, StepKey: full.StepKey, Rank: full.Rank, Samples: []record.Sample{sample, {At: schematest.At(0)}}}}
	for range 2 {
		must(t, b.write(batch))
		equal(t, allTasks(t, b), batch.Tasks)
		equal(t, schematest.Collect(t, b.Steps(t.Context(), record.Query{})), batch.Steps)
		equal(t, schematest.Collect(t, b.History(t.Context(), record.Query{})), batch.Histories)
	}
}

func testText(t *testing.T, b backend) {
	names := []string{`'); DROP TABLE tasks; --`, `back\`, `\'`, "a?b $1 %s", "line\r\nbreak\t|", "日本語 🙂", " padded ", "007", strings.Repeat("long", 20_000), "nul\x00 and \xff"}
	tasks := schematest.Tasks(schematest.Key("1", "n1"), len(names), 0)
	for i, name := range names {
		tasks[i].Name, tasks[i].JobName, tasks[i].JobRaw, tasks[i].Account = name, name, name, name
	}
	must(t, b.write(sinks.Batch{Tasks: tasks, Steps: []record.Step{record.SumTasks(tasks[8:9])}}))
	if _, isServer := b.Reader.(*DB); isServer {
		last, clean := &tasks[len(tasks)-1], "nul\uFFFD and \uFFFD"
		last.Name, last.JobName, last.JobRaw, last.Account = clean, clean, clean, clean
	}
	equal(t, allTasks(t, b), tasks)
	for _, selector := range []record.Selector{"1' OR '1'='1", "%", "_", "1.' OR ''='", "1.\x00\xff", ""} {
		schematest.Count(t, b.Tasks(t.Context(), record.Query{Jobs: []record.Selector{selector}}), 0)
	}
}

func testEndFirst(t *testing.T, b backend) {
	end := schematest.Task(schematest.Key("1", "n1"), 0, 0)
	start := schematest.Running(end)
	later, requeued := start, end
	later.CPUUserUS, requeued.State = record.Known(2), record.Requeued
	other := schematest.Task(schematest.Key("2", "n1"), 0, 0)
	for _, turn := range []struct{ write, want record.Task }{
		{start, start}, {later, later}, {end, end}, {start, end}, {end, end}, {requeued, requeued},
		{other, other}, {schematest.Running(other), other}, {other, other},
	} {
		must(t, b.write(sinks.Batch{Tasks: []record.Task{turn.write}, Steps: []record.Step{record.SumTasks([]record.Task{turn.write})}}))
		q := record.Query{Jobs: []record.Selector{record.Selector(turn.want.Job)}}
		equal(t, schematest.Collect(t, b.Tasks(t.Context(), q)), []record.Task{turn.want})
		equal(t, schematest.Collect(t, b.Steps(t.Context(), q)), []record.Step{record.SumTasks([]record.Task{turn.want})})
	}
	whole := []record.History{schematest.History(end, 9)}
	for _, length := range []int{3, 9, 5} {
		must(t, b.write(sinks.Batch{Histories: []record.History{schematest.History(end, length)}}))
	}
	equal(t, schematest.Collect(t, b.History(t.Context(), record.Query{})), whole)
}

// Each change makes a record poorer. In whichever order the two arrive, the good one must stay.
func testPoorerFinal(t *testing.T, b backend) {
	for name, spoil := range map[string]func(*record.Task){
		"unseen":     func(t *record.Task) { t.Flags = record.Flags{record.EndUnseen} },
		"no-exit":    func(t *record.Task) { t.State, t.ExitCode = record.Unknown, record.Int{} },
		"no-figures": func(t *record.Task) { t.Usage = record.Usage{} },
		"no-peak":    func(t *record.Task) { t.Peak = record.Peak{} },
		"lost":       func(t *record.Task) { t.Flags = record.Flags{record.CgroupLost} },
		"missed":     func(t *record.Task) { t.Flags = record.Flags{record.PollMissed} },
		"estimate":   func(t *record.Task) { t.MaxRSSSource = record.Estimate },
		"made-again": func(t *record.Task) { t.Flags = record.Flags{record.Recovered} },
		"earlier":    func(t *record.Task) { t.CPUUserUS = t.CPUUserUS.Add(record.Known(-1)) },
	} {
		good := schematest.Task(schematest.Key(name, "n1"), 0, 0)
		poor := good
		spoil(&poor)
		// An unrelated row in the same statement must not share the decision.
		other := schematest.Running(schematest.Task(schematest.Key(name+"-other", "n1"), 0, 0))
		for i, turn := range []struct{ write, want record.Task }{{poor, poor}, {good, good}, {poor, good}} {
			other.CPUUserUS = record.Known(int64(i))
			step := record.SumTasks([]record.Task{turn.write})
			must(t, b.write(sinks.Batch{Tasks: []record.Task{turn.write, other}, Steps: []record.Step{step}}))
			q := record.Query{Jobs: []record.Selector{record.Selector(name), record.Selector(other.Job)}}
			equal(t, schematest.Collect(t, b.Tasks(t.Context(), q)), []record.Task{turn.want, other})
			equal(t, schematest.Collect(t, b.Steps(t.Context(), q)), []record.Step{record.SumTasks([]record.Task{turn.want})})
		}
	}
	tasks := schematest.Tasks(schematest.Key("fewer", "n1"), 3, 0)
	tasks[2].Usage = record.Usage{}
	for _, count := range []int{2, 3, 1} {
		must(t, b.write(sinks.Batch{Steps: []record.Step{record.SumTasks(tasks[:count])}}))
	}
	q := record.Query{Jobs: []record.Selector{"fewer"}}
	equal(t, schematest.Collect(t, b.Steps(t.Context(), q)), []record.Step{record.SumTasks(tasks)})
}

// A node that has lost its store knows only the end of a running task's history.
func testHistoryKeepsItsBeginning(t *testing.T, b backend) {
	task := schematest.Task(schematest.Key("1", "n1"), 0, 0)
	task.Flags = record.Flags{record.Recovered}
	whole := schematest.History(task, 9)
	for _, part := range [][]record.Sample{whole.Samples[:5], whole.Samples[5:]} {
		history := whole
		history.Samples = part
		must(t, b.write(sinks.Batch{Tasks: []record.Task{task}, Histories: []record.History{history}}))
	}
	equal(t, schematest.Collect(t, b.History(t.Context(), record.Query{})), []record.History{whole})
}

func testSelectors(t *testing.T, b backend) {
	var batch sinks.Batch
	for i, row := range []string{ // job, step, run, node, attempt, uid
		"42 0 z n1 1 1", "42 1 z n1 1 1", "42 0 m n2 1 1", "42 0 a n3 1 1", "42 0 a n1 2 1", "42 batch a n1 2 1", "42 0 z n1 1 2",
		"421 0 a n1 1 1", "123_4 0 a n1 1 1", "123_10 1 a n2 1 1", "123+1 0 a n3 1 1", "123_x 0 a n1 1 1", "1234_5 0 a n1 1 1",
		"a b a n1 1 1", "a c a n1 1 1", "a.b 0 a n2 1 1", "A c a n1 1 1", "421.0 0 a n1 1 2",
	} {
		key := schematest.Key("", "")
		_, err := fmt.Sscan(row, &key.Job, &key.Step, &key.Run, &key.Node, &key.Attempt, &key.UID)
		must(t, err)
		task := schematest.Task(key, 0, i)
		task.Name, task.JobRaw = fmt.Sprint(i), map[string]string{"123_4": "127", "42": "42"}[key.Job]
		batch.Tasks, batch.Steps = append(batch.Tasks, task), append(batch.Steps, record.SumTasks([]record.Task{task}))
	}
	must(t, b.write(batch))
	for selectors, want := range map[string]string{
		"42": "3 4 5 6", "42.0": "3 4 6", "42.1": "", "42.batch 421": "5 7", "42.0 42": "3 4 5 6", "4": "", "42.": "",
		"123": "10 8 9", "123.1": "9", "123_4": "8", "123+1": "10", "123_1": "", "127": "8", "127.0": "8", "123_4 123_10.0": "8",
		"a.b": "15", "a.c": "14", "a.b.0": "15", "a": "13 14", "A": "16", "421.0": "7 17",
		"--duplicates 42": "3 4 5 2 0 1 6", "--duplicates 42.1": "1",
	} {
		var q record.Query
		selectors, q.Duplicates = strings.CutPrefix(selectors, "--duplicates")
		for selector := range strings.FieldsSeq(selectors) {
			q.Jobs = append(q.Jobs, record.Selector(selector))
		}
		var tasks, steps []string
		for _, task := range schematest.Collect(t, b.Tasks(t.Context(), q)) {
			tasks = append(tasks, task.Name)
		}
		for _, step := range schematest.Collect(t, b.Steps(t.Context(), q)) {
			steps = append(steps, step.Name)
		}
		if strings.Join(tasks, " ") != want || !slices.Equal(steps, tasks) {
			t.Errorf("%+v selects tasks %v and steps %v, want %s", q, tasks, steps, want)
		}
	}
}

func testStreams(t *testing.T, b backend) {
	var batch sinks.Batch
	for rank := range 2*pageRows + 7 {
		task := schematest.Task(schematest.Key("1", fmt.Sprint("n", rank%5)), rank, 0)
		if batch.Tasks = append(batch.Tasks, task); rank%10 == 0 {
			batch.Histories = append(batch.Histories, schematest.History(task, 2))
		}
	}
	must(t, b.write(batch))
	q := record.Query{Jobs: []record.Selector{"1"}}
	equal(t, schematest.Collect(t, b.Tasks(t.Context(), q)), batch.Tasks)
	for _, err := range b.Tasks(t.Context(), q) {
		must(t, err)
		must(t, b.write(sinks.Batch{Tasks: schematest.Tasks(schematest.Key("2", "n1"), 1, 0)}))
		equal(t, schematest.Collect(t, b.History(t.Context(), q)), batch.Histories)
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var last error
	for _, last = range b.Tasks(ctx, q) {
		if last == nil {
			t.Fatal("a cancelled stream gave a record")
		}
	}
	if last == nil {
		t.Fatal("a cancelled stream looks like an empty one")
	}
}

func testPrune(t *testing.T, b backend) {
	old := schematest.Tasks(schematest.Key("1", "n1"), 3, 0)
	old[2].End = record.Time{}
	kept := []record.Task{schematest.Running(schematest.Task(schematest.Key("2", "n1"), 0, 0)), schematest.Task(schematest.Key("3", "n2"), 0, 40)}
	histories := []record.History{schematest.History(old[0], 2), schematest.History(kept[0], 2), schematest.History(kept[1], 2)}
	steps := []record.Step{record.SumTasks(old), record.SumTasks(kept[:1]), record.SumTasks(kept[1:])}
	must(t, b.write(sinks.Batch{Tasks: slices.Concat(old, kept), Steps: steps, Histories: histories}))
	pruned, err := b.prune(kept[1].End.Time())
	if want := (store.Pruned{Tasks: 3, Steps: 1}); err != nil || pruned != want {
		t.Fatalf("pruned %+v, %v; want %+v", pruned, err, want)
	}
	equal(t, allTasks(t, b), kept)
	equal(t, schematest.Collect(t, b.Steps(t.Context(), record.Query{})), steps[1:])
	must(t, b.write(sinks.Batch{Tasks: old})) // would find its history again, had that stayed
	equal(t, schematest.Collect(t, b.History(t.Context(), record.Query{})), histories[1:])
}
