package launcher

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/internal/base/launchers"
	"github.com/acctd/acctd/internal/base/procfile"
)

const maxDepth = 32

// process is the rank's wrapper or one of its ancestors. Each fact is read from /proc when it is
// first needed, and is empty if it cannot be read.
type process struct {
	root    string
	pid     int
	depth   int // 0 for the wrapper, 1 for its parent
	stat    func() procfs.ProcStat
	args    func() []string
	environ func() launchers.Environment
	parent  func() *process // nil at the top
}

// newWrapperProcess returns the process at the bottom of the chain, whose environment is already known.
func newWrapperProcess(root string, pid int, env launchers.Environment) *process {
	self := newProcess(root, pid, 0)
	self.environ = func() launchers.Environment { return env }
	return self
}

func newProcess(root string, pid, depth int) *process {
	p := &process{root: root, pid: pid, depth: depth}
	p.stat = readOnce(p, procfs.Proc.Stat)
	p.args = readOnce(p, procfs.Proc.CmdLine)
	p.environ = readOnce(p, func(proc procfs.Proc) (launchers.Environment, error) {
		environ, err := proc.Environ()
		return launchers.Parse(environ), err
	})
	p.parent = sync.OnceValue(func() *process {
		if p.stat().PPID == 0 || depth == maxDepth {
			return nil
		}
		return newProcess(root, p.stat().PPID, depth+1)
	})
	return p
}

func readOnce[T any](p *process, read func(procfs.Proc) (T, error)) func() T {
	return sync.OnceValue(func() (value T) {
		if fs, err := procfs.NewFS(p.root); err == nil {
			if proc, err := fs.Proc(p.pid); err == nil {
				value, _ = read(proc)
			}
		}
		return value
	})
}

// firstAncestor returns the nearest ancestor that matches, or else the furthest that can be seen.
func (p *process) firstAncestor(matches func(*process) bool) *process {
	for p.parent() != nil {
		p = p.parent()
		if matches(p) {
			break
		}
	}
	return p
}

// isSubshell reports whether p is a mere fork of its parent, as in "( acctd exec ...; echo ) &".
func (p *process) isSubshell() bool {
	return p.stat().Flags&procfile.ForkedWithoutExec != 0 && p.parent() != nil && slices.Equal(p.args(), p.parent().args())
}

// pastSubshells returns p or its nearest ancestor that is not a subshell.
func (p *process) pastSubshells() *process {
	for p.isSubshell() {
		p = p.parent()
	}
	return p
}

// wraps reports whether p is a program such as timeout or sudo that was given the command of inner.
func (p *process) wraps(inner *process) bool {
	outer, command := p.args(), inner.args()
	return len(command) > 1 && len(outer) >= len(command) &&
		slices.Equal(outer[len(outer)-len(command)+1:], command[1:])
}

// identity returns a text that differs for every process that any node has ever run.
func (p *process) identity() string {
	boot, _ := os.ReadFile(filepath.Join(p.root, "sys/kernel/random/boot_id"))
	namespace, _ := os.Readlink(filepath.Join(p.root, "self/ns/pid"))
	return fmt.Sprintf("%s %s %d %d", boot, namespace, p.pid, p.stat().Starttime)
}

func (p *process) contact() string { return launchers.Contact(p.args()) }
