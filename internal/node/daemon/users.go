package daemon

import (
	"fmt"
	"os/user"
	"strconv"
	"sync"
)

// userNames remembers the names behind uids.
type userNames struct {
	mu    sync.Mutex
	byUID map[uint32]string
}

// name returns a user's name, or nothing if the user has none.
func (u *userNames) name(uid uint32) string {
	u.mu.Lock()
	name, known := u.byUID[uid]
	u.mu.Unlock()
	if known {
		return name
	}
	if account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		name = account.Username
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byUID == nil {
		u.byUID = map[uint32]string{}
	}
	u.byUID[uid] = name
	return name
}

func (u *userNames) forget() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.byUID = nil
}

// lookUpGroup returns the gid that operator_group means, if it is set.
func lookUpGroup(name string) ([]uint32, error) {
	if name == "" {
		return nil, nil
	}
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("operator_group: /etc/group has no group %q; for one from LDAP, give its number", name)
	}
	return []uint32{uint32(gid)}, nil
}
