package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// The user and the group that only [NameService] knows.
const (
	LDAPUser  = "ldap-ada"
	LDAPUID   = 1_234_501
	LDAPGroup = "ldap-operators"
	LDAPGID   = 1_234_601
)

// NameService puts a getent on PATH that knows one user and one group, neither of which is in /etc.
// It returns the path of a file that gets a line for each call.
func NameService(t *testing.T) (calls string) {
	t.Helper()
	const script = `#!/bin/sh
echo "$*" >>"$0.calls"
case "$*" in
  "passwd ldap-ada" | "passwd 1234501") echo 'ldap-ada:*:1234501:1234601:Ada:/home/ada:/bin/sh' ;;
  "group ldap-operators") echo 'ldap-operators:*:1234601:ldap-ada' ;;
  *) exit 2 ;;
esac
`
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "getent"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return filepath.Join(dir, "getent.calls")
}
