// Package selection picks the records and jobs that a user has asked for.
//
// A reader applies the query, and this package the rest. So a selection means the same whatever the age of the
// daemon or database that answers.
package selection

import (
	"slices"
	"strings"

	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/record"
)

// Selection selects what matches every field that is set. Its JSON keys are part of the socket's protocol.
type Selection struct {
	record.Query
	Accounts []string       `json:"accounts,omitempty"`
	Names    []string       `json:"names,omitempty"`
	States   []record.State `json:"states,omitempty"`
	Nodes    string         `json:"nodes,omitempty"` // set it with [Selection.SelectNodes]
	// If some user is known only by name, these two select the users in place of the query's uids.
	UserNames []string `json:"user_names,omitempty"`
	OtherUIDs []uint32 `json:"other_uids,omitempty"`

	nodes map[string]bool
}

// SelectNodes narrows the selection to a list such as n[01-04],gpu1, unless that is empty.
func (s *Selection) SelectNodes(list string) error {
	nodes, err := hostlist.Expand(list)
	s.Nodes, s.nodes = list, map[string]bool{}
	for _, node := range nodes {
		s.nodes[node] = true
	}
	return err
}

// SelectUsers narrows the selection, unless there are none. The records keep the names of users who have left,
// or whom this host does not know.
func (s *Selection) SelectUsers(names []string, uidOf func(string) (uint32, bool)) {
	for _, name := range names {
		name = strings.TrimSpace(name)
		if uid, known := uidOf(name); known {
			s.OtherUIDs = append(s.OtherUIDs, uid)
		} else if name != "" {
			s.UserNames = append(s.UserNames, name)
		}
	}
	if len(s.UserNames) == 0 {
		s.UIDs = s.OtherUIDs
	}
}

// beyondQuery reports whether the query alone selects too much.
func (s *Selection) beyondQuery() bool {
	return len(s.Accounts)+len(s.Names)+len(s.States)+len(s.nodes)+len(s.UserNames) > 0
}

// HasRequest reports whether the user, account and name match.
func (s *Selection) HasRequest(uid uint32, r *record.Request) bool {
	sameAccount := func(account string) bool { return strings.EqualFold(strings.TrimSpace(account), r.Account) }
	return (len(s.UserNames) == 0 || slices.Contains(s.UserNames, r.User) || slices.Contains(s.OtherUIDs, uid)) &&
		(len(s.Accounts) == 0 || slices.ContainsFunc(s.Accounts, sameAccount)) &&
		(len(s.Names) == 0 || s.NameFor(r.Name) != "" || r.JobName != "" && s.NameFor(r.JobName) != "")
}

// NameFor returns the first of the selected names that matches, or nothing. A "*" in one stands for any text,
// since workflow tools put a sample's name into that of its job.
func (s *Selection) NameFor(name string) string {
	for _, pattern := range s.Names {
		if matches(pattern, name) {
			return pattern
		}
	}
	return ""
}

// matches is not [path.Match], to which the brackets and slashes in names would mean something.
func matches(pattern, name string) bool {
	first, pattern, hasStar := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, first)
	if !ok || !hasStar {
		return ok && name == ""
	}
	for ok && strings.Contains(pattern, "*") {
		first, pattern, _ = strings.Cut(pattern, "*")
		_, name, ok = strings.Cut(name, first)
	}
	return ok && strings.HasSuffix(name, pattern)
}

// HasNode reports whether a node matches.
func (s *Selection) HasNode(node string) bool { return len(s.nodes) == 0 || s.nodes[node] }

// HasState reports whether a state matches, or else Slurm's name for it.
func (s *Selection) HasState(state record.State, inSlurm string) bool {
	return len(s.States) == 0 || slices.Contains(s.States, state) || slices.Contains(s.States, record.State(inSlurm))
}

func (s *Selection) hasTask(t *record.Task) bool {
	return s.HasRequest(t.UID, &t.Request) && s.HasNode(t.Node) && s.HasState(t.State, "")
}

// overlaps reports whether something ran between Since and Until.
func (s *Selection) overlaps(o record.Outcome) bool {
	last := o.End.Max(o.Start)
	return (!o.State.Final() || last.Max(s.Since) == last) && o.Start.Min(s.Until) == o.Start
}
