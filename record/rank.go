package record

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
)

// Rank is the record of one rank. Either it was found inside a task, as under a plain mpirun, or it is a task.
//
// A found rank is a closer look at usage that its task counts already, so the two must never be added. It has
// its task's key and request, and the name of its own program.
type Rank struct {
	Task
	Within Reference `json:"within"` // the task that holds it; empty if it is a task itself
	// Launch is the same for the ranks of one launch, whatever their steps and nodes. For a task it is the step.
	Launch string `json:"launch"`
}

// Reference is the id of another record. It is empty, and null in JSON, if there is none.
type Reference string

// MarshalJSON writes the id or null.
func (r Reference) MarshalJSON() ([]byte, error) { return textOrNull(string(r)) }

// Compare orders found ranks as every listing does: by [JobKey.Compare], launch, rank, node and id.
func (r *Rank) Compare(other *Rank) int {
	return cmp.Or(
		r.JobKey.Compare(other.JobKey),
		compareIDs(r.Launch, other.Launch),
		cmp.Compare(r.Rank.Or(-1), other.Rank.Or(-1)),
		cmp.Compare(r.Node, other.Node),
		cmp.Compare(r.ID, other.ID),
	)
}

// RankID returns the id of a rank in this task, given a text that tells its first process from all others there.
func (r Reference) RankID(process string) string { return r.partID("rank", process) }

// ProgramID returns the id of the program of that name in this task.
func (r Reference) ProgramID(name string) string { return r.partID("program", name) }

// partID is part of the stored format: sinks upsert on it.
func (r Reference) partID(kind, name string) string {
	sum := sha256.Sum256([]byte(kind + " " + string(r) + " " + name))
	return hex.EncodeToString(sum[:16])
}
