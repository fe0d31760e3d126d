package sqldb

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/sinks"
)

func testOldMariaDB(t *testing.T, server *testenv.SQL) {
	name, address := server.NewDatabase(t)
	old := strings.Replace(address, server.Address, startAgeingProxy(t, server.Address), 1) + "?tls=false"
	wantError(t, Migrate(t.Context(), old), "needs MariaDB 10.6 or later")
	err := newSink(t, old).Write(t.Context(), oneStep(schematest.Key("1", "n1")))
	wantError(t, err, "needs MariaDB 10.6 or later")
	if errors.Is(err, sinks.ErrRejected) {
		t.Error("records were set aside, and should wait for the upgrade")
	}
	var tables int
	const count = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema=DATABASE()"
	must(t, server.Open(t, name).QueryRow(count).Scan(&tables))
	if tables != 0 {
		t.Errorf("the migration left %d tables behind", tables)
	}
}

// startAgeingProxy returns an address at which MariaDB is too old: the proxy raises the version that
// a query's comment asks for.
func startAgeingProxy(t *testing.T, target string) string {
	listener, err := net.Listen("tcp", testenv.FreeAddress(t))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		packet := make([]byte, 64<<10)
		for {
			n, err := client.Read(packet)
			if err != nil {
				return
			}
			_, _ = server.Write(bytes.ReplaceAll(packet[:n], []byte("/*M!10"), []byte("/*M!99")))
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client)
		}
	}()
	return listener.Addr().String()
}
