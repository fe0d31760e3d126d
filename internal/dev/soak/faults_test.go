//go:build soak

package soak

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/store"
)

type fault struct {
	at    float64 // the part of the run
	apply func(*node)
}

func planFaults(random *rand.Rand, kills int) (faults []fault) {
	when := func() float64 { return faultsFrom + random.Float64()*(faultsUntil-faultsFrom) }
	for range kills {
		pause := time.Duration(random.Int64N(int64(100 * time.Millisecond)))
		faults = append(faults, fault{when(), func(n *node) {
			time.Sleep(pause)
			_ = n.stopDaemon(syscall.SIGKILL)
			n.kills++
			n.startDaemon()
		}})
	}
	rounds := 1 + kills/25
	for range rounds {
		page := random.Float64()
		faults = append(faults,
			fault{when(), (*node).fillDisk}, fault{when(), (*node).prune}, fault{when(), (*node).prune},
			fault{when(), (*node).deleteState}, fault{when(), (*node).wipeSharedMemory}, fault{when(), (*node).startFlood},
			fault{when(), func(n *node) { n.damageStore(0) }}, fault{when(), func(n *node) { n.damageStore(page) }})
	}
	// Each backup is restored before the next is made.
	stretch := (faultsUntil - faultsFrom) / float64(rounds)
	for round := range rounds {
		at := faultsFrom + stretch*(float64(round)+0.7*random.Float64())
		faults = append(faults, fault{at, needingSQL((*node).backUp)}, fault{at + 0.2*stretch, needingSQL((*node).restore)})
	}
	// Each sink is down for one stretch and hung for another, with the other faults going on.
	for _, isSQL := range []bool{true, false} {
		times := []float64{when(), when(), when(), when()}
		slices.Sort(times)
		for i, at := range times {
			faults = append(faults, fault{at, func(n *node) {
				server := &n.influx.Server
				if isSQL {
					server = &n.sql.Server
				}
				[]func(){server.Stop, func() { server.Start(n.t) }, server.Hang, server.Resume}[i]()
				if isSQL {
					n.setSQLAway(i%2 == 0)
				}
			}})
		}
	}
	slices.SortFunc(faults, func(a, b fault) int { return cmp.Compare(a.at, b.at) })
	return faults
}

func (n *node) fillDisk() {
	filler, err := os.Create(filepath.Join(n.state, "filler"))
	n.must(err)
	defer os.Remove(filler.Name())
	defer filler.Close()
	var size int64
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		var disk unix.Statfs_t
		n.must(unix.Statfs(n.state, &disk))
		if free := int64(disk.Bfree) * disk.Bsize; free > 0 && unix.Fallocate(int(filler.Fd()), 0, size, free) == nil {
			size += free
		}
	}
}

// needingSQL puts a fault off while the database is away.
func needingSQL(apply func(*node)) func(*node) {
	return func(n *node) {
		if n.sqlAway {
			n.deferred = append(n.deferred, apply)
		} else {
			apply(n)
		}
	}
}

func (n *node) setSQLAway(away bool) {
	n.sqlAway = away
	for ; !away && len(n.deferred) > 0; n.deferred = n.deferred[1:] {
		n.deferred[0](n)
	}
}

// prune does nothing between a backup and its restore, since no copy would be left of what it deletes.
func (n *node) prune() {
	if !n.backedUp && n.command("prune", "--before", "2099-01-01").Run() == nil {
		n.pruned++
	}
}

// damageStore zeroes a page of the database, under whoever has it open. The part picks the page.
func (n *node) damageStore(part float64) {
	file, err := os.OpenFile(filepath.Join(n.state, "n1", "acctd.db"), os.O_WRONLY, 0)
	if err != nil { // it is being replaced
		return
	}
	defer file.Close()
	info, err := file.Stat()
	n.must(err)
	const page = 4096
	_, err = file.WriteAt(make([]byte, page), int64(part*float64(info.Size()/page))*page)
	n.must(err)
}

// deleteState waits for the processes that hold the deleted files to bring them back. If they were
// killed first, nothing would be left that could count the loss.
func (n *node) deleteState() {
	before := n.losses()[store.LostStore].Times
	n.must(os.Rename(filepath.Join(n.state, "n1"), filepath.Join(n.state, "doomed")))
	n.must(os.RemoveAll(filepath.Join(n.state, "doomed")))
	testenv.Await(n.t, "the deletion to be noticed", func() bool { return n.losses()[store.LostStore].Times > before })
	time.Sleep(3 * time.Second)
	n.must(n.command("tasks", "-j", "none").Run())
}

func (n *node) wipeSharedMemory() {
	paths, _ := filepath.Glob("/dev/shm/*")
	for _, path := range paths {
		_ = os.RemoveAll(path) // a new note may be in the way
	}
}

func (n *node) backUp() {
	n.backedUp = true
	n.exec(`BEGIN ISOLATION LEVEL REPEATABLE READ; DROP TABLE IF EXISTS old_tasks, old_steps;
		CREATE TABLE old_tasks AS SELECT * FROM tasks; CREATE TABLE old_steps AS SELECT * FROM steps; COMMIT`)
}

// restore first waits until the backup lacks something, and then until the node has noticed the restore.
func (n *node) restore() {
	before := n.losses()[store.LostInSink].Times
	testenv.Await(n.t, "a record that the backup lacks", func() bool {
		var newer bool
		n.must(n.command("run", "-q", "--job", markerJob, "--", "true").Run())
		n.must(n.db.QueryRow("SELECT (SELECT MAX(ended_at) FROM tasks) IS DISTINCT FROM (SELECT MAX(ended_at) FROM old_tasks)").Scan(&newer))
		time.Sleep(200 * time.Millisecond)
		return newer
	})
	n.exec(`BEGIN; LOCK histories, tasks, steps; TRUNCATE tasks, steps;
		INSERT INTO tasks SELECT * FROM old_tasks; INSERT INTO steps SELECT * FROM old_steps; COMMIT`)
	testenv.Await(n.t, "the restore to be noticed", func() bool {
		n.must(n.command("run", "-q", "--job", markerJob, "--", "true").Run())
		time.Sleep(200 * time.Millisecond)
		return n.losses()[store.LostInSink].Times > before
	})
	n.backedUp = false
}

// markerJob is run by faults, and is in no ledger.
const markerJob = "marker"

const floodVariable = "ACCTD_SOAK_FLOODS"

// startFlood has another user flood the socket for some seconds, while the other faults go on.
func (n *node) startFlood() {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = []string{floodVariable + "=" + filepath.Join(n.scratch, "sock")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1001, Gid: 1001}}
	n.must(cmd.Start())
	n.t.Cleanup(func() {
		if err := cmd.Wait(); err != nil {
			n.t.Errorf("the flood got no answer: %v", err)
		}
	})
	n.flooded++
}

// flood repeats queries on many connections, and reports whether any was answered.
func flood(socket string) bool {
	end := time.Now().Add(5 * time.Second)
	var answered atomic.Bool
	var all sync.WaitGroup
	for i := range 200 {
		requests := strings.Repeat(`{"v":1,"op":"`+[]string{"status", "tasks", "live", "hello"}[i%4]+`"}`+"\n", 50)
		all.Go(func() {
			for time.Now().Before(end) {
				conn, err := net.Dial("unix", socket)
				if err != nil {
					time.Sleep(50 * time.Millisecond)
					continue
				}
				_ = conn.SetDeadline(end)
				_, _ = io.WriteString(conn, requests)
				_ = conn.(*net.UnixConn).CloseWrite()
				if got, _ := io.Copy(io.Discard, conn); got > 0 {
					answered.Store(true)
				}
				_ = conn.Close()
			}
		})
	}
	all.Wait()
	return answered.Load()
}
