package launchers

// A process inside a task is a rank if a launcher's rank variable has a value in it that its parent's lacks.
// The tracker applies that rule in the kernel, from a [Table], and the sampler does so from /proc.

import (
	"bytes"
	"slices"
)

// WrappedVariable is set by acctd exec, to its own pid, for a rank that it has made a task.
const WrappedVariable = "ACCTD_WRAPPED"

// MaxValue is how many bytes of a variable's value count. The tracker copies no more.
const MaxValue = 95

// Set has a bit for each variable of a [Table].
type Set uint64

// Has reports whether the variable at an index is in the set.
func (s Set) Has(index int) bool { return index >= 0 && s>>index&1 != 0 }

// Rule says when a new value of a rank variable makes a rank: one of these variables must be set too.
type Rule struct {
	Outside Set // of any other rank
	Inside  Set
}

// Table lists the only variables that are read from a process's environment.
type Table struct {
	Names []string
	Rules []Rule // for the first names, whose values are numbers
}

// NewTable returns the variables of all launchers but acctd run, whose ranks are tasks.
func NewTable() Table {
	var t Table
	kinds := slices.DeleteFunc(Kinds(), func(k Kind) bool { return k.Name == Run })
	t.add(WrappedVariable)
	for _, k := range kinds {
		t.add(k.Rank)
	}
	t.Rules = make([]Rule, len(t.Names))
	for _, k := range kinds {
		t.add(k.Marker, k.Size, k.LocalSize, k.Restarts)
		t.add(k.Token...)
		rule, needed := &t.Rules[t.Index(k.Rank)], k.Marker
		if needed == "" {
			needed = k.Rank
		}
		rule.Outside |= 1 << t.Index(needed)
		if k.Name == torch { // a script in a rank often copies that rank's number to RANK
			needed = torchRunID
		}
		rule.Inside |= 1 << t.Index(needed)
	}
	t.add("MASTER_ADDR", "MASTER_PORT", "ACCTD_NTASKS")
	return t
}

func (t *Table) add(names ...string) {
	for _, name := range names {
		if name != "" && t.Index(name) < 0 {
			t.Names = append(t.Names, name)
		}
	}
}

// Index returns the place of a variable in the table, or -1.
func (t *Table) Index(name string) int { return slices.Index(t.Names, name) }

// Select returns the table's variables, given the content of /proc/PID/environ.
func (t *Table) Select(environ []byte) Environment {
	env := Environment{}
	for variable := range bytes.SplitSeq(environ, []byte{0}) {
		name, value, _ := bytes.Cut(variable, []byte("="))
		index := slices.IndexFunc(t.Names, func(known string) bool { return known == string(name) })
		if index >= 0 && len(value) > 0 {
			env[t.Names[index]] = string(value[:min(len(value), MaxValue)])
		}
	}
	return env
}

// Changed returns the variables that make a rank of a process, given its parent's, which may be in a rank.
func (t *Table) Changed(env, parent Environment, insideRank bool) (changed Set) {
	var present Set
	for index, name := range t.Names {
		if env[name] != "" {
			present |= 1 << index
		}
	}
	for index, rule := range t.Rules {
		needed := rule.Outside
		if insideRank {
			needed = rule.Inside
		}
		_, isNumber := env.Number(t.Names[index])
		if isNumber && env[t.Names[index]] != parent[t.Names[index]] && needed&present != 0 {
			changed |= 1 << index
		}
	}
	return changed
}

// Place is where a process stands in a launch.
type Place struct {
	Rank   int64
	Launch string
	// MayRepeat says that a later launch may get the same name. It begins when a rank comes a second time.
	MayRepeat bool
	// StandsForTask says that a script has set torch's variables for as many ranks as the step has tasks. If the
	// rank's number is its task's, it is that task.
	StandsForTask bool
}

// Launcher is the process on this node that started a rank.
type Launcher struct {
	Identity string // differs for every process that any node has ever run
	Contact  string // see [Contact]
}

// Place returns the place of a rank, given its variables and those that [Table.Changed] found.
func (t *Table) Place(env Environment, changed Set, launcher Launcher) (Place, bool) {
	for _, k := range Kinds() {
		rank, isSet := k.RankIn(env)
		if !isSet || !changed.Has(t.Index(k.Rank)) {
			continue
		}
		token, mayRepeat := k.SharedToken(env, func() string { return launcher.Contact })
		reused := !k.EndsWithLaunch(env, token)
		if k.AllOnThisNode(env) || token == "" { // no other node has to arrive at the same name
			token += launcher.Identity
			mayRepeat = false
		}
		size, _ := env.Number(k.Size)
		sizeOfStep := env[k.Size] == env["SLURM_STEP_NUM_TASKS"] || env[k.Size] == env["ACCTD_NTASKS"]
		return Place{
			Rank: rank, Launch: k.LaunchName(env, token), MayRepeat: mayRepeat || reused,
			StandsForTask: k.isImitated(env) && size > 0 && sizeOfStep,
		}, true
	}
	return Place{}, false
}
