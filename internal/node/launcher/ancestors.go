package launcher

import (
	"path/filepath"
	"strings"

	"github.com/acctd/acctd/internal/base/launchers"
)

// sameRank reports whether a process with the environment other is part of the same rank, such as a
// script that the launcher started.
func sameRank(k launchers.Kind, env, other launchers.Environment) bool {
	return other[k.Rank] == env[k.Rank] && (other[k.Marker] == "") == (env[k.Marker] == "") &&
		other.Join(k.Token...) == env.Join(k.Token...)
}

// pastLocalProxy returns the mpiexec that started one of Hydra's proxies, if that is its parent, and else
// the proxy. Mpiexec starts a proxy for each name of this node. One of them can end before another has
// started its ranks, and only the life of mpiexec shows that they are one launch.
func pastLocalProxy(proxy *process) *process {
	parent := proxy.parent()
	if parent == nil || len(parent.args()) == 0 || proxy.contact() == "" {
		return proxy
	}
	program := filepath.Base(parent.args()[0])
	if strings.HasPrefix(program, "mpiexec") || strings.HasPrefix(program, "mpirun") {
		return parent
	}
	return proxy
}
