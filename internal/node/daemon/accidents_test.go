package daemon_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks/sqldb"
	"github.com/acctd/acctd/store"
)

var accidentSeeds = flag.Uint64("accident-seeds", 2, "how many orders of accidents to play")

// accidents plays events on a real daemon and database, whose one launcher outlives them all.
type accidents struct {
	*node
	db       database
	reader   *sqldb.DB
	random   *rand.Rand
	launcher *held
	played   []string

	started  int
	running  []int                  // pids
	final    map[string]record.Task // what the database once had as final
	restored bool                   // the database has been restored, and no delivery has come since
	rewinds  int64                  // as counted before that
}

func TestNoOrderOfAccidentsChangesARecord(t *testing.T) {
	t.Parallel()
	server := testenv.StartPostgreSQL(t, "fsync=off")
	for seed := range *accidentSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			a := &accidents{node: stoppedNode(t), random: rand.New(rand.NewPCG(seed, 1)), final: map[string]record.Task{}}
			a.db = a.addDatabase(server, "interval = '20ms'")
			var err error
			a.reader, err = sqldb.Open(t.Context(), a.db.url)
			must(t, err)
			defer a.reader.Close()
			a.db.backUp()
			a.launcher = a.hold(`echo; while read rank; do
				acctd exec --job farm --rank $rank -- sh -c 'workload anon=2; echo $$; exec sleep 600' & done; wait`)
			a.play(80)
		})
	}
}

func (a *accidents) play(count int) {
	events := []struct {
		name   string
		weight int
		do     func()
	}{
		{"start", 8, a.startTask}, {"end", 6, a.endTask}, {"poll", 2, func() { time.Sleep(50 * time.Millisecond) }},
		{"deliver", 3, a.deliver}, {"prune", 2, a.prune}, {"kill", 2, func() { a.stop(syscall.SIGKILL) }},
		{"restart", 3, a.restart}, {"damage the store", 1, a.damageStore}, {"damage the journal", 1, a.damageJournal},
		{"delete the state", 1, a.deleteState}, {"back up", 1, a.backUp}, {"restore", 1, a.restore},
	}
	var urn []int
	for i, event := range events {
		for range event.weight {
			urn = append(urn, i)
		}
	}
	for range count {
		event := events[urn[a.random.IntN(len(urn))]]
		a.played = append(a.played, event.name)
		event.do()
		a.check()
	}
	for len(a.running) > 0 {
		a.endTask()
	}
	a.launcher.finish()
	a.restart()
	a.wantNothingLeft()
	a.deliver()
	a.checkCounts()
}

func (a *accidents) restart() {
	a.stop(syscall.SIGTERM)
	a.start()
}

func (a *accidents) startTask() {
	if a.daemon == nil {
		a.start()
	}
	fmt.Fprintln(a.launcher.stdin, a.started)
	pid, err := strconv.Atoi(a.launcher.line())
	must(a, err)
	a.started++
	a.running = append(a.running, pid)
}

func (a *accidents) endTask() {
	if len(a.running) == 0 {
		return
	}
	at := a.random.IntN(len(a.running))
	must(a, syscall.Kill(a.running[at], syscall.SIGTERM))
	a.running = append(a.running[:at], a.running[at+1:]...)
	time.Sleep(time.Duration(a.random.IntN(150)) * time.Millisecond) // around the commit of its record
}

// deliver tries again, because a process that meets damage repairs it only for the next one.
func (a *accidents) deliver() {
	testenv.Await(a, "a flush", func() bool { return a.try("acctd flush").status == 0 })
	if !a.restored {
		return
	}
	a.restored = false
	now := a.inDatabase()
	for id, was := range a.final {
		if reflect.DeepEqual(now[id], was) {
			continue
		}
		// It is lost for good only if the node has let go of it too.
		if strings.Contains(a.try("acctd tasks --json --state-dir state").stdout, id) && !now[id].Flags.Has(record.EndUnseen) {
			a.fail("task %s is on the node, and the restored database has %+v", id, now[id])
		}
		if a.lost(store.LostInSink).Times == a.rewinds && a.lost(store.LostStore).Times == 0 {
			a.fail("task %s went with the restore, and that was not counted", id)
		}
		delete(a.final, id)
	}
}

func (a *accidents) prune() { a.try("acctd prune --before 2099-01-01") }

func (a *accidents) damageStore() {
	a.stop(syscall.SIGTERM)
	a.damage("state/n1/acctd.db", 4096)
}

func (a *accidents) damageJournal() {
	a.stop(syscall.SIGKILL)
	if journals := a.journals(); len(journals) > 0 {
		a.damage(journals[0], 64)
	}
}

func (a *accidents) damage(path string, length int64) {
	info, err := os.Stat(a.dir + "/" + path)
	must(a, err)
	a.zero(path, a.random.Int64N(max(info.Size()/length, 1))*length, length)
}

// deleteState needs a daemon. Without one, nothing would be left that could count the loss.
func (a *accidents) deleteState() {
	if a.daemon == nil {
		a.start()
	}
	a.run("acctd tasks >/dev/null 2>&1; true")
	must(a, os.Rename(a.dir+"/state", a.dir+"/doomed"))
	must(a, os.RemoveAll(a.dir+"/doomed"))
	testenv.Await(a, "the state to be back", func() bool {
		_, err := os.Stat(a.dir + "/state/n1/notes")
		_, errLosses := os.Stat(a.dir + "/state/n1/losses.json")
		return err == nil && errLosses == nil
	})
	a.restart() // an orderly stop brings back the journals, if that is still to come
}

func (a *accidents) backUp() {
	if !a.restored {
		a.db.backUp()
	}
}

func (a *accidents) restore() {
	if !a.restored {
		a.rewinds = a.lost(store.LostInSink).Times
	}
	a.db.restore()
	a.restored = true
}

func (a *accidents) inDatabase() map[string]record.Task {
	tasks := map[string]record.Task{}
	for task, err := range a.reader.Tasks(a.Context(), record.Query{}) {
		must(a, err)
		tasks[task.ID] = task
	}
	return tasks
}

func (a *accidents) fail(format string, args ...any) {
	a.Helper()
	a.Fatalf("%s\nafter: %s", fmt.Sprintf(format, args...), strings.Join(a.played, ", "))
}

// check wants every final record to be as it was. After a restore some may be missing until the next delivery.
func (a *accidents) check() {
	if a.restored {
		return
	}
	now := a.inDatabase()
	for id, was := range a.final {
		if !reflect.DeepEqual(now[id], was) {
			a.fail("a final record has changed from\n%+v to\n%+v", was, now[id])
		}
	}
	for id, task := range now {
		if task.State.Final() {
			a.final[id] = task
		}
	}
}

// checkCounts wants each rank to have one whole record, or else some loss that explains why not.
func (a *accidents) checkCounts() {
	a.check()
	whole := map[record.Int]bool{}
	var partial []record.Task
	for _, task := range a.inDatabase() {
		if whole[task.Rank] {
			a.fail("rank %v has two records", task.Rank)
		}
		whole[task.Rank] = task.Signal == record.Known(int64(syscall.SIGTERM)) && task.MaxRSSBytes.Or(0) >= 2<<20
		if !whole[task.Rank] {
			partial = append(partial, task)
		}
	}
	var counted []store.Loss
	for _, kind := range []store.LossKind{store.LostRecords, store.LostJournal, store.LostInSink} {
		if loss := a.lost(kind); loss.Times > 0 {
			counted = append(counted, loss)
		}
	}
	var harmed []int
	for rank := range a.started {
		if !whole[record.Known(int64(rank))] {
			harmed = append(harmed, rank)
		}
	}
	a.Logf("%d tasks, of which %v have no whole record; losses: %+v", a.started, harmed, counted)
	if (len(harmed) > 0 && len(counted) == 0) || len(harmed) > a.started/2 {
		text, _ := json.Marshal(partial)
		a.fail("too many tasks have no whole record for these losses; the partial records: %s", text)
	}
}
