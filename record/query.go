package record

// Query selects records. A record must match every field that is set; the zero Query selects all.
type Query struct {
	// Jobs selects the newest run of each job, with all its attempts. The newest is found for each
	// cluster, uid and origin apart, so that one user's claim to an id cannot hide another's job.
	Jobs []Selector `json:"jobs,omitempty"`
	// Duplicates selects every run of Jobs.
	Duplicates bool     `json:"duplicates,omitempty"`
	UIDs       []uint32 `json:"uids,omitempty"`
	// Ranks selects among tasks and their histories. It has no effect on steps.
	Ranks []int64 `json:"ranks,omitempty"`
	// FoundRanks asks for the histories of the ranks that were found inside tasks, in place of the tasks' own.
	FoundRanks bool `json:"found_ranks,omitempty"`
	// Since and Until select what was running at some time between them.
	Since Time `json:"since,omitzero"`
	Until Time `json:"until,omitzero"`
	// Running selects unfinished records.
	Running bool `json:"running,omitempty"`
	// Part, if set, narrows what Jobs selects. The cost of the query then does not grow with the rest of the job.
	Part *Part `json:"part,omitempty"`
}

// Selector names a job, or a step of it. Since ids may hold dots, it is the text that a user typed:
// for each cluster, uid and origin, "a.b" selects the job "a.b" if there is one, and else step "b" of
// job "a". A job id without a suffix also selects the members of its array ("123_4") or heterogeneous
// job ("123+1"). A member is also selected by the scheduler's own number for it, its JobRaw. In place
// of the step, it may name the launch of some found ranks.
type Selector string

// Part is one step of one attempt. For ranks that were found inside tasks it is one launch.
type Part struct {
	JobKey
	Name string `json:"name"`
}
