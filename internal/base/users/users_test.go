package users

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
)

func wantCalls(t *testing.T, path, want string) {
	t.Helper()
	got, _ := os.ReadFile(path)
	if string(got) != want {
		t.Errorf("getent was called with %q, want %q", got, want)
	}
}

func TestIDsComeFromFilesNumbersAndThenTheNameService(t *testing.T) {
	calls := testenv.NameService(t)
	for _, c := range []struct {
		lookUp func(string) (uint32, bool)
		name   string
		want   uint32
		found  bool
	}{
		{UID, "root", 0, true}, {GID, "root", 0, true}, {UID, "4242", 4242, true}, {GID, "4242", 4242, true},
		{UID, testenv.LDAPUser, testenv.LDAPUID, true}, {GID, testenv.LDAPGroup, testenv.LDAPGID, true},
		{UID, "no-such-user", 0, false}, {UID, "--service=files", 0, false}, {GID, "", 0, false},
	} {
		if got, found := c.lookUp(c.name); got != c.want || found != c.found {
			t.Errorf("%q gives %d, %t; want %d, %t", c.name, got, found, c.want, c.found)
		}
	}
	wantCalls(t, calls, "passwd ldap-ada\ngroup ldap-operators\npasswd no-such-user\n")
}

func TestTheHostsGetentIsUnderstood(t *testing.T) {
	_, err := exec.LookPath("getent")
	testenv.Need(t, err == nil, "getent")
	for _, query := range []string{"passwd 0", "passwd root", "group root"} {
		database, key, _ := strings.Cut(query, " ")
		if got, ok := getent(database, key, time.Minute); !ok || got != (entry{"root", 0}) {
			t.Errorf("%s gives %+v, %t", query, got, ok)
		}
	}
}

// awaitName returns what a lookup at the given time comes to, however busy the host is.
func awaitName(names *Names, now time.Time) string {
	l := names.current(testenv.LDAPUID, now)
	<-l.done
	return l.name
}

func TestANameIsLookedUpOnceUntilItIsForgotten(t *testing.T) {
	calls := testenv.NameService(t)
	var names Names
	var ranks sync.WaitGroup
	for range 20 {
		ranks.Go(func() { names.Name(testenv.LDAPUID) })
	}
	ranks.Wait()
	awaitName(&names, time.Now().Add(time.Hour))
	if got := names.Name(testenv.LDAPUID); got != testenv.LDAPUser {
		t.Errorf("got %q", got)
	}
	wantCalls(t, calls, "passwd 1234501\n")
	names.Forget()
	awaitName(&names, time.Now())
	wantCalls(t, calls, "passwd 1234501\npasswd 1234501\n")
}

// heldNameService answers only once release has been called.
func heldNameService(t *testing.T) (release func()) {
	dir := t.TempDir()
	script := "#!/bin/sh\nuntil [ -e $0.released ]; do sleep 0.05; done\necho late:x:$2:1::/:/bin/sh\n"
	if err := os.WriteFile(filepath.Join(dir, "getent"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() {
		if err := os.WriteFile(filepath.Join(dir, "getent.released"), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestASlowNameServiceIsWaitedForOnceAndItsAnswerKept(t *testing.T) {
	release := heldNameService(t)
	var names Names
	start := time.Now()
	for range 40 { // if each waited, this would take 10 s
		if got := names.Name(testenv.LDAPUID); got != "" {
			t.Fatalf("before the answer: %q", got)
		}
	}
	if took := time.Since(start); took < maxWait || took >= lookupTimeout {
		t.Errorf("the callers waited for %s", took)
	}
	release()
	if got := awaitName(&names, time.Now()); got != "late" {
		t.Errorf("after the answer: %q", got)
	}
}

func TestASingleLookupGivesUpOnAHungNameService(t *testing.T) {
	heldNameService(t)
	start := time.Now()
	got := Name(testenv.LDAPUID)
	if took := time.Since(start); got != "" || took >= lookupTimeout {
		t.Errorf("got %q after %s", got, took)
	}
}

func TestAFailedLookupIsRepeatedLaterAndNotWaitedFor(t *testing.T) {
	path := os.Getenv("PATH")
	t.Setenv("PATH", t.TempDir())
	var names Names
	start := time.Now()
	awaitName(&names, start)
	t.Setenv("PATH", path)
	calls := testenv.NameService(t)
	awaitName(&names, start.Add(retryAfter-time.Second))
	wantCalls(t, calls, "")
	later := start.Add(retryAfter)
	if names.current(testenv.LDAPUID, later).waitUntil.After(start) {
		t.Error("the second lookup is waited for")
	}
	if got := awaitName(&names, later); got != testenv.LDAPUser {
		t.Errorf("once the service is back: %q", got)
	}
}

func TestWithoutGetentOnlyLocalUsersHaveNames(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if local, remote := Name(0), Name(testenv.LDAPUID); local != "root" || remote != "" {
		t.Errorf("got %q and %q", local, remote)
	}
}
