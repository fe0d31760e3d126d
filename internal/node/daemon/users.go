package daemon

import (
	"fmt"
	"os/user"
	"strconv"
	"sync"
)

// userNames remembers the names behind uids.
type userNames struct{ byUID sync.Map }

func (u *userNames) name(uid uint32) string {
	if name, ok := u.byUID.Load(uid); ok {
		return name.(string)
	}
	name := ""
	if account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10)); err == nil {
		name = account.Username
	}
	u.byUID.Store(uid, name)
	return name
}

// lookupGroup returns the gid that operator_group means, if it is set.
func lookupGroup(name string) ([]uint32, error) {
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
