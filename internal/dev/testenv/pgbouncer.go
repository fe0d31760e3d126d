package testenv

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// StartPgBouncer starts PgBouncer in transaction mode, in front of all the databases of a PostgreSQL
// server. The clients of one database share at most poolSize connections to it.
func StartPgBouncer(tb testing.TB, postgres *SQL, poolSize int) *SQL {
	tb.Helper()
	program := NeedProgram(tb, "pgbouncer")
	s, dir := newSQL(tb, "postgres")
	s.databases = postgres.databases
	serverHost, serverPort, _ := net.SplitHostPort(postgres.Address)
	host, port, _ := net.SplitHostPort(s.Address)
	writeShared(tb, filepath.Join(dir, "users"), fmt.Sprintf("%q %q\n", SQLUser, SQLPassword))
	// With server_round_robin a client's next transaction gets another connection, as it would under load.
	writeShared(tb, filepath.Join(dir, "pgbouncer.ini"), fmt.Sprintf(`[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = %d
server_round_robin = 1
`, serverHost, serverPort, host, port, poolSize))
	s.Command = func() *exec.Cmd { return unprivileged(dir, program, "pgbouncer.ini") }
	s.Quit = syscall.SIGINT // from version 1.23, SIGTERM waits for the clients to leave
	s.Ready = s.answers(tb)
	s.Start(tb)
	return s
}
