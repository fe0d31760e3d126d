//go:build soak

package soak

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/store"
)

// node is a daemon with a disk of its own and two real sinks.
type node struct {
	t               *testing.T
	acctd, workload string
	env             []string
	scratch, state  string
	sql             *testenv.SQL
	influx          *testenv.Influx
	log             *os.File
	daemon          *exec.Cmd
	kills           int
	db              *sql.DB
	sqlAway         bool          // the database is down or hung
	deferred        []func(*node) // faults that wait for it
	backedUp        bool          // a restore is to come
	pruned, flooded int
	cgroupsBefore   uint64
}

func startNode(t *testing.T) *node {
	init, _ := os.ReadFile("/proc/1/cmdline")
	if !strings.Contains(string(init), "cgroup-box") {
		t.Fatal("the soak mounts filesystems: run it through scripts/soak")
	}
	n := &node{t: t, acctd: testenv.Acctd(t), workload: testenv.Workload(t), scratch: t.TempDir(), state: t.TempDir()}
	n.must(os.Chmod(filepath.Dir(n.scratch), 0o755)) // for the user who floods the socket
	n.must(unix.Mount("tmpfs", n.state, "tmpfs", 0, "size=1g"))
	t.Cleanup(func() { _ = unix.Unmount(n.state, unix.MNT_DETACH) })
	n.must(unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""))
	n.must(unix.Mount("bpf", "/sys/fs/bpf", "bpf", 0, "mode=700"))
	n.sql, n.influx = testenv.StartPostgreSQL(t), testenv.StartInfluxDB(t, false)

	config := filepath.Join(n.scratch, "acctd.toml")
	n.must(os.WriteFile(config, fmt.Appendf(nil, `node = "n1"
state_dir = %q
socket = %q
[[sink]]
type = "sql"
url = %q
[[sink]]
type = "influx"
url = %q
database = %q
points = "step"
`, n.state, filepath.Join(n.scratch, "sock"), n.sql.URL, n.influx.URL, testenv.InfluxDatabase), 0o600))
	n.env = []string{"PATH=" + os.Getenv("PATH"), "ACCTD_CONFIG=" + config}
	var err error
	n.log, err = os.Create(filepath.Join(n.scratch, "daemon.log"))
	n.must(err)
	n.cgroupsBefore = memoryCgroups()
	n.watchForOverwrites()
	n.startDaemon()
	t.Cleanup(func() {
		if text, _ := os.ReadFile(n.log.Name()); t.Failed() {
			t.Logf("the daemon's log ends:\n%s", text[max(len(text)-3000, 0):])
		}
	})
	return n
}

// watchForOverwrites has the database note every change of a final record.
func (n *node) watchForOverwrites() {
	n.must(n.command("migrate", "--db", n.sql.URL).Run())
	n.db = n.sql.Open(n.t, testenv.SQLDatabase)
	n.exec(`CREATE TABLE overwritten (was TEXT, now TEXT);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN INSERT INTO overwritten VALUES (OLD::text, NEW::text); RETURN NEW; END';
		CREATE TRIGGER note AFTER UPDATE ON tasks FOR EACH ROW WHEN (OLD.state<>'RUNNING') EXECUTE FUNCTION note();
		CREATE TRIGGER note AFTER UPDATE ON steps FOR EACH ROW WHEN (OLD.state<>'RUNNING') EXECUTE FUNCTION note()`)
}

func (n *node) exec(script string) {
	n.t.Helper()
	_, err := n.db.Exec(script)
	n.must(err)
}

// losses returns what the daemon has counted.
func (n *node) losses() map[store.LossKind]store.Loss {
	status, err := client.Client{Socket: filepath.Join(n.scratch, "sock")}.Status(n.t.Context())
	n.must(err)
	byKind := map[store.LossKind]store.Loss{}
	for _, loss := range status.Losses {
		byKind[loss.Kind] = loss
	}
	return byKind
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) command(args ...string) *exec.Cmd {
	cmd := exec.Command(n.acctd, args...)
	cmd.Env = n.env
	return cmd
}

func (n *node) startDaemon() {
	n.daemon = n.command("serve")
	n.daemon.Stderr = n.log
	n.must(n.daemon.Start())
	testenv.Await(n.t, "the daemon", func() bool { return n.command("status").Run() == nil })
}

func (n *node) stopDaemon(signal syscall.Signal) error {
	n.must(n.daemon.Process.Signal(signal))
	return n.daemon.Wait()
}

// vitals is what must not grow.
type vitals struct {
	DaemonAnonKiB, DaemonDescriptors int
	// MemoryCgroups counts the host's, dying ones included, beyond those before the soak.
	MemoryCgroups int
}

func (n *node) vitals() vitals {
	proc, err := procfs.NewProc(n.daemon.Process.Pid)
	n.must(err)
	status, err := proc.NewStatus()
	n.must(err)
	descriptors, err := proc.FileDescriptorsLen()
	n.must(err)
	return vitals{int(status.RssAnon >> 10), descriptors, int(memoryCgroups()) - int(n.cgroupsBefore)}
}

func memoryCgroups() uint64 {
	proc, _ := procfs.NewDefaultFS()
	controllers, _ := proc.CgroupSummarys()
	for _, controller := range controllers {
		if controller.SubsysName == "memory" {
			return uint64(controller.Cgroups)
		}
	}
	return 0
}
