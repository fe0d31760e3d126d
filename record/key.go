package record

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// Origin is the way by which a record came in. Records never merge across origins.
type Origin string

// The origins.
const (
	OriginRun    Origin = "run"
	OriginExec   Origin = "exec"
	OriginSlurm  Origin = "slurm"
	OriginImport Origin = "import"
)

// Valid reports whether o is one of the origins above.
func (o Origin) Valid() bool {
	return o == OriginRun || o == OriginExec || o == OriginSlurm || o == OriginImport
}

// JobKey names one attempt of one run of a job, on all its nodes.
type JobKey struct {
	Cluster string `json:"cluster"`
	Job     string `json:"job"`
	Run     string `json:"run"`     // tells the uses of one job id apart
	Attempt int    `json:"attempt"` // counts from 1
	UID     uint32 `json:"uid"`
	Origin  Origin `json:"origin"`
}

// StepKey names one step on one node.
type StepKey struct {
	JobKey
	Step string `json:"step"`
	Node string `json:"node"`
}

// TaskID returns the id of the task of this step that has the given rank and start.
func (k StepKey) TaskID(rank Int, start Time) string { return k.id("task", rank, start) }

// StepID returns the id of this step, given its start.
func (k StepKey) StepID(start Time) string { return k.id("step", Int{}, start) }

// id is part of the stored format: sinks and import upsert on it.
func (k StepKey) id(kind string, rank Int, start Time) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %d %q %q %q %d %q %q %q %q",
		kind, k.Cluster, k.UID, k.Origin, k.Job, k.Run, k.Attempt, k.Step, rank, k.Node, start))
	return hex.EncodeToString(sum[:16])
}

// Compare orders keys as every listing does: by job, cluster, uid, origin, run and attempt.
// A shorter job id comes first, so that numbers are in their order.
func (k JobKey) Compare(other JobKey) int {
	return cmp.Or(
		compareIDs(k.Job, other.Job),
		cmp.Compare(k.Cluster, other.Cluster),
		cmp.Compare(k.UID, other.UID),
		cmp.Compare(k.Origin, other.Origin),
		cmp.Compare(k.Run, other.Run),
		cmp.Compare(k.Attempt, other.Attempt),
	)
}

func compareIDs(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

const maxIDLength = 64

// CheckID returns an error unless id can name a job, run, step, node or cluster. Such an id is safe
// in a path. The error calls the id by the given kind, such as "job id".
func CheckID(kind, id string) error {
	if id == "" || len(id) > maxIDLength {
		return fmt.Errorf("%s %.80q must have 1 to %d characters", kind, id, maxIDLength)
	}
	for _, c := range id {
		letterOrDigit := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9'
		if !letterOrDigit && !strings.ContainsRune("_+.-", c) {
			return fmt.Errorf("%s %q contains %q; use only A-Z, a-z, 0-9 and _+.-", kind, id, c)
		}
	}
	if strings.Contains(id, "..") {
		return fmt.Errorf(`%s %q must not contain ".."`, kind, id)
	}
	return nil
}
