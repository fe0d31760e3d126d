package config

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// asUser runs f without root's right to ignore file modes.
func asUser(t *testing.T, f func()) {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		if err := unix.Capset(&header, &none[0]); err != nil {
			t.Error(err)
		}
		f()
	}()
	<-done
}

func forbid(t *testing.T, path string) string {
	t.Helper()
	if err := os.Chmod(path, 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.Chmod(path, 0o700) })
	return path
}

func TestWhatOnlyTheDaemonCanUseIsWithheld(t *testing.T) {
	dir := t.TempDir()
	forbid(t, write(t, dir, "secret", "s"))
	site := write(t, dir, "site", "cluster = 'alpha'\nstate_dir = '"+forbid(t, t.TempDir())+"/acctd'\n"+
		"[[sink]]\ntype = 'sql'\nurl = 'postgres://db/other?sslkey="+dir+"/secret'\n"+
		sqlSink+"password_file = 'secret'\n"+
		influxSink+"bucket = 'b'\ntoken_env = 'ACCTD_TEST_UNSET'\n"+
		influxSink+"database = 'open'\n")
	closed := forbid(t, write(t, dir, "closed", "cluster = 'alpha'"))
	asUser(t, func() {
		c, err := loadDefault("", site, false)
		if err != nil || c.Cluster != "alpha" || c.StateDir != "" ||
			len(c.Sinks) != 1 || c.Sinks[0].Database != "open" || len(c.Withheld) != 4 {
			t.Errorf("a user got %+v, %v", c, err)
		}
		if c, err := loadDefault("", closed, false); err != nil || c.Cluster != "local" || len(c.Withheld) != 1 {
			t.Errorf("from a closed file a user got %+v, %v", c, err)
		}
		// Root, and whoever names the file, must get everything or an error.
		if c, err := loadDefault("", site, true); err != nil || len(c.Sinks) != 4 || c.StateDir == "" {
			t.Errorf("root got %+v, %v", c, err)
		}
		if _, err := Load(closed); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("a named file that is closed gave %v", err)
		}
	})
}
