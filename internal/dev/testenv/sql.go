package testenv

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // registers "pgx"
)

// What [StartPostgreSQL] and [StartMariaDB] set up: an empty database, and a user who may do anything.
const (
	SQLDatabase = "acct"
	SQLUser     = "admin"
	SQLPassword = "s3cret pass/w@rd"
)

// SQL is a real database server.
type SQL struct {
	Server
	URL     string // of SQLDatabase, with SQLUser and SQLPassword in it
	Scheme  string // postgres or mysql
	Address string
	CAFile  string // vouches for the server, which offers TLS

	databases *atomic.Int64 // counts those made; a pooler shares it with its server
}

// StartPostgreSQL starts PostgreSQL. Settings are as in "max_connections=300".
func StartPostgreSQL(tb testing.TB, settings ...string) *SQL {
	tb.Helper()
	initdb := "initdb"
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		initdb = debian[len(debian)-1]
	}
	initdb = NeedProgram(tb, initdb)
	s, dir := newSQL(tb, "postgres")
	writeShared(tb, filepath.Join(dir, "password"), SQLPassword)
	prepare(tb, unprivileged(dir, initdb, "-D", "data", "--no-sync", "--locale=C", "-E", "UTF8", "-A", "scram-sha-256", "-U", SQLUser, "--pwfile=password"))
	host, port, _ := net.SplitHostPort(s.Address)
	// With these two kinds of memory, a server that is killed leaves next to nothing behind.
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", "", "-c", "dynamic_shared_memory_type=mmap", "-c", "shared_memory_type=mmap",
		"-c", "ssl=on", "-c", "ssl_cert_file=" + s.CAFile, "-c", "ssl_key_file=" + dir + "/key.pem"}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	s.Command = func() *exec.Cmd { return unprivileged(dir, filepath.Join(filepath.Dir(initdb), "postgres"), args...) }
	s.Quit = syscall.SIGINT
	s.start(tb)
	tb.Cleanup(s.Stop) // frees its System V segment
	return s
}

// StartMariaDB starts MariaDB. Settings are as in "max_connections=300".
func StartMariaDB(tb testing.TB, settings ...string) *SQL {
	tb.Helper()
	install, program := NeedProgram(tb, "mariadb-install-db"), NeedProgram(tb, "mariadbd")
	s, dir := newSQL(tb, "mysql")
	common := []string{"--no-defaults", "--datadir=" + dir + "/data", "--tmpdir=" + dir, "--innodb-log-file-size=32M", "--skip-name-resolve"}
	prepare(tb, unprivileged(dir, install, append(common, "--skip-test-db", "--innodb-flush-method=nosync", "--debug-no-sync")...))
	writeShared(tb, filepath.Join(dir, "init.sql"), fmt.Sprintf(
		"CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;\n", SQLUser, SQLPassword))
	host, port, _ := net.SplitHostPort(s.Address)
	args := slices.Concat(common, []string{"--bind-address=" + host, "--port=" + port, "--socket=" + dir + "/socket",
		"--init-file=" + dir + "/init.sql", "--ssl-cert=" + s.CAFile, "--ssl-key=" + dir + "/key.pem"})
	for _, setting := range settings {
		args = append(args, "--"+setting)
	}
	s.Command = func() *exec.Cmd { return unprivileged(dir, program, args...) }
	s.Quit = syscall.SIGTERM
	s.start(tb)
	return s
}

const nobody = 65534

// newSQL makes no use of tb.TempDir, which the server's user could not enter.
func newSQL(tb testing.TB, scheme string) (*SQL, string) {
	tb.Helper()
	dir, err := os.MkdirTemp("", "acctd-sql-")
	check(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &SQL{Scheme: scheme, Address: FreeAddress(tb), CAFile: filepath.Join(dir, "cert.pem")}
	s.databases = new(atomic.Int64)
	certify(tb, dir, s.Address)
	for _, path := range []string{dir, s.CAFile, filepath.Join(dir, "key.pem")} {
		if os.Geteuid() == 0 {
			check(tb, os.Chown(path, nobody, nobody))
		}
	}
	s.URL = s.URLFor(SQLUser, SQLPassword, SQLDatabase)
	return s, dir
}

func writeShared(tb testing.TB, path, text string) {
	tb.Helper()
	writeFile(tb, path, []byte(text))
	check(tb, os.Chmod(path, 0o644))
}

// unprivileged returns a command that does not run as root, which both servers refuse.
func unprivileged(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

func prepare(tb testing.TB, cmd *exec.Cmd) {
	tb.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", cmd.Path, err, output)
	}
}

func (s *SQL) start(tb testing.TB) {
	tb.Helper()
	s.Ready = s.answers(tb)
	s.Start(tb)
	_, err := s.Open(tb, s.Scheme).Exec("CREATE DATABASE " + SQLDatabase)
	check(tb, err)
}

// answers returns a function that reports whether the server takes a login.
func (s *SQL) answers(tb testing.TB) func() bool {
	tb.Helper()
	system := s.Open(tb, s.Scheme) // each server has a database of that name
	return func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		return system.PingContext(ctx) == nil
	}
}

// URLFor returns the URL by which a user reaches a database.
func (s *SQL) URLFor(user, password, database string) string {
	u := url.URL{Scheme: s.Scheme, User: url.UserPassword(user, password), Host: s.Address, Path: "/" + database}
	if password == "" {
		u.User = url.User(user)
	}
	return u.String()
}

// NewDatabase makes another empty database and returns its name and URL.
func (s *SQL) NewDatabase(tb testing.TB) (name, address string) {
	tb.Helper()
	name = fmt.Sprintf("%s%d", SQLDatabase, s.databases.Add(1))
	_, err := s.Open(tb, SQLDatabase).Exec("CREATE DATABASE " + name)
	check(tb, err)
	return name, s.URLFor(SQLUser, SQLPassword, name)
}

// Open returns SQLUser's handle on a database. See [SQL.OpenAs].
func (s *SQL) Open(tb testing.TB, database string) *sql.DB {
	tb.Helper()
	return s.OpenAs(tb, SQLUser, SQLPassword, database)
}

// OpenAs returns a handle that takes whole scripts. It connects afresh for each statement, so it
// outlives a restart and holds no connection.
func (s *SQL) OpenAs(tb testing.TB, user, password, database string) *sql.DB {
	tb.Helper()
	// A statement that is prepared under a name would stay behind on a pooler's connection.
	driver, source := "pgx", s.URLFor(user, password, database)+"?default_query_exec_mode=cache_describe"
	if s.Scheme == "mysql" {
		c := mysql.NewConfig()
		c.User, c.Passwd, c.Net, c.Addr, c.DBName, c.MultiStatements = user, password, "tcp", s.Address, database, true
		driver, source = "mysql", c.FormatDSN()
	}
	db, err := sql.Open(driver, source)
	check(tb, err)
	db.SetMaxIdleConns(0)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}
