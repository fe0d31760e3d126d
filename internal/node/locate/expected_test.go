package locate

import (
	"slices"
	"testing"
)

// The directory of any other socket, such as /tmp, says nothing about a daemon.
func TestOnlyTheDefaultSocketHasTheServicesTraces(t *testing.T) {
	usual := []string{"/run/acctd/acctd.sock", "/run/acctd/acctd.sock.lock", "/run/acctd", enabledService}
	for socket, want := range map[string][]string{"": usual, usual[0]: usual, "/tmp/s": {"/tmp/s", "/tmp/s.lock"}} {
		if got := daemonTraces(socket); !slices.Equal(got, want) {
			t.Errorf("the socket %q has the traces %q, want %q", socket, got, want)
		}
	}
}
