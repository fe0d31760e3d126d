package record

// Waiting says how a task or rank spends a long time in which it does no work. It is empty, and null in JSON,
// for one that works, or is not known to wait.
type Waiting string

// The ways to wait.
const (
	Stopped  Waiting = "stopped"  // by a signal or a debugger
	Asleep   Waiting = "asleep"   // it uses next to no CPU time
	Spinning Waiting = "spinning" // nearly all its CPU time is inside MPI or OpenMP
)

// Valid reports whether w is one of the ways to wait.
func (w Waiting) Valid() bool { return w == Stopped || w == Asleep || w == Spinning }

// MarshalJSON writes the word or null.
func (w Waiting) MarshalJSON() ([]byte, error) { return textOrNull(string(w)) }
