// Package users looks up users and groups, also those from LDAP and other name services.
//
// acctd is a static program and cannot load the modules of those services, so package os/user sees only
// /etc/passwd and /etc/group. For the rest, this package asks the host's getent.
package users

import (
	"context"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"time"
)

// lookupTimeout bounds a lookup that no task waits for.
const lookupTimeout = 5 * time.Second

// UID returns the id of a user who is given by name or by number.
func UID(name string) (uint32, bool) {
	if account, err := user.Lookup(name); err == nil {
		return parseID(account.Uid)
	}
	return idOf("passwd", name)
}

// GID returns the id of a group that is given by name or by number.
func GID(name string) (uint32, bool) {
	if group, err := user.LookupGroup(name); err == nil {
		return parseID(group.Gid)
	}
	return idOf("group", name)
}

func idOf(database, name string) (uint32, bool) {
	if id, ok := parseID(name); ok {
		return id, true
	}
	found, ok := getent(database, name, lookupTimeout)
	return found.id, ok
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil
}

// entry is a user or a group.
type entry struct {
	name string
	id   uint32
}

// getent looks a name or a number up in the database "passwd" or "group".
func getent(database, key string, timeout time.Duration) (entry, bool) {
	if key == "" || strings.HasPrefix(key, "-") { // getent would take it for an option
		return entry{}, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "getent", database, key)
	cmd.WaitDelay = 100 * time.Millisecond // a module's helper process may keep the output open
	// Only the output counts. The exit status is lost if this process ignores SIGCHLD, or reaps orphans.
	output, _ := cmd.Output()
	fields := strings.SplitN(string(output), ":", 4) // name:password:id:...
	if len(fields) < 4 {
		return entry{}, false
	}
	id, ok := parseID(fields[2])
	return entry{name: fields[0], id: id}, ok
}
