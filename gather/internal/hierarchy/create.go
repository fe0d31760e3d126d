package hierarchy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/record"
)

const (
	treeName = "acctd"
	// runMark is the extended attribute that says which run of a job a job cgroup counts.
	runMark = "user.acctd.run"
	// storeMark is the one that says which store its records go to.
	storeMark = "user.acctd.store"
	// maxSuffix bounds the cgroups of one name that live side by side: step_0, step_0~2 and so on.
	maxSuffix = 20000
)

// Plan describes the cgroups of a step that is about to start.
type Plan struct {
	Key record.StepKey
	// Store names the store that the step's records go to. The name of a run means something only there.
	Store string
	// StoreName marks the job's cgroup, so that [Layout.StepDirs] finds it even if the store is deleted.
	StoreName string
	// RecordID is the step's record, without whose receipt the cgroups cannot be released.
	RecordID string
	// BeforeMkdir is told of each job or step directory before it is made, so that a crash cannot leak it.
	BeforeMkdir func(path string)
}

// Create makes acctd/uid_U/job_J/step_S at the parent. A failed call removes what it made.
func (s Parent) Create(plan Plan) (*Step, error) {
	step := &Step{parent: s, recordID: plan.RecordID}
	for _, base := range s.Bases {
		// Parents go when their last child does, and there is no lock: start again if one vanished.
		err := step.createIn(base, plan)
		for try := 0; gone(err) && try < 200; try++ {
			err = step.createIn(base, plan)
		}
		if err != nil {
			step.undoCreate()
			return nil, err
		}
	}
	return step, nil
}

// Nest makes the cgroups of another step inside this one, and so under its limit.
func (s *Step) Nest(plan Plan) (*Step, error) {
	nested := &Step{parent: s.parent, recordID: plan.RecordID}
	for _, d := range s.self {
		parent, err := d.open()
		if err == nil {
			nested.held = append(nested.held, parent)
			err = nested.createStep(parent, d.Roles, plan)
		}
		if err != nil {
			nested.undoCreate()
			return nil, err
		}
	}
	return nested, nil
}

func (s *Step) createIn(base Dir, plan Plan) (err error) {
	user := filepath.Join(base.Path, treeName, fmt.Sprintf("uid_%d", plan.Key.UID))
	jobPath := filepath.Join(user, "job_"+plan.Key.Job)
	plan.BeforeMkdir(jobPath)
	parent, _, err := openDir(nil, base.Path)
	if err != nil {
		return errors.New(err.Error()) // not a parent that another try would make
	}
	opened := []*os.File{parent}
	defer func() {
		for _, file := range opened {
			_ = file.Close()
		}
		if err != nil {
			RemoveEmpty(jobPath)
		}
	}()
	for _, name := range []string{treeName, filepath.Base(user)} {
		if err := passMemoryDown(parent, base.Roles); err != nil {
			return err
		}
		if _, err := makeChild(parent, base.Roles, name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if parent, _, err = openDir(parent, name); err != nil {
			return err
		}
		opened = append(opened, parent)
	}
	job, jobFile, err := joinJob(parent, base.Roles, plan)
	if err != nil {
		return err
	}
	jobPath = job.Path
	opened = append(opened, jobFile)
	if err := s.createStep(jobFile, base.Roles, plan); err != nil {
		return err
	}
	s.job = append(s.job, job)
	s.held = append(s.held, opened[2:]...) // the user's and the job's directory stay open
	opened = opened[:2]
	return nil
}

// joinJob makes the job's cgroup, or joins the one that another step of the same run made.
// One that any other run left is passed over, so that nothing in it is counted again.
func joinJob(user *os.File, r roles, plan Plan) (heldDir, *os.File, error) {
	if err := passMemoryDown(user, r); err != nil {
		return heldDir{}, nil, err
	}
	mark := record.StepKey{JobKey: plan.Key.JobKey, Node: plan.Store}.StepID(record.Time{})
	for n := 1; n <= maxSuffix; n++ {
		name := withSuffix("job_"+plan.Key.Job, n)
		job, err := child(user, r, name)
		joining := err == nil
		if !joining {
			plan.BeforeMkdir(job.Path)
			if job, err = makeChild(user, r, name); errors.Is(err, fs.ErrExist) {
				n--
				continue
			}
		}
		if err != nil {
			return heldDir{}, nil, err
		}
		file, err := job.open()
		if err != nil {
			return heldDir{}, nil, err
		}
		if !joining {
			// Without extended attributes (before Linux 5.7) steps never share a job cgroup.
			_ = unix.Fsetxattr(int(file.Fd()), runMark, []byte(mark), 0)
			_ = unix.Fsetxattr(int(file.Fd()), storeMark, []byte(plan.StoreName), 0)
			return job, file, nil
		}
		if markOf(file) == mark {
			return job, file, nil
		}
		_ = file.Close()
	}
	return heldDir{}, nil, fmt.Errorf("%s holds %d cgroups for job %s", user.Name(), maxSuffix, plan.Key.Job)
}

// markOf allows a moment for a mark to follow its directory.
func markOf(job *os.File) string {
	var mark [64]byte
	for range 10 {
		n, err := unix.Fgetxattr(int(job.Fd()), runMark, mark[:])
		if err == nil {
			return string(mark[:n])
		}
		if !errors.Is(err, unix.ENODATA) {
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	return ""
}

func (s *Step) createStep(parent *os.File, r roles, plan Plan) error {
	if err := passMemoryDown(parent, r); err != nil {
		return err
	}
	self, err := makeFresh(parent, r, "step_"+plan.Key.Step, plan.BeforeMkdir)
	if err != nil {
		return err
	}
	file, err := self.open()
	if err == nil {
		if err = passMemoryDown(file, r); err != nil {
			_ = file.Close()
		}
	}
	if err != nil {
		_ = self.rmdir()
		return err
	}
	s.self, s.files = append(s.self, self), append(s.files, file)
	return nil
}

// makeFresh makes a directory that nobody has used, with the first of name, name~2 and so on that is free.
func makeFresh(parent *os.File, r roles, name string, beforeMkdir func(path string)) (heldDir, error) {
	for n := 1; n <= maxSuffix; n++ {
		if hasFile(parent, withSuffix(name, n)) {
			continue
		}
		beforeMkdir(filepath.Join(parent.Name(), withSuffix(name, n)))
		if d, err := makeChild(parent, r, withSuffix(name, n)); !errors.Is(err, fs.ErrExist) {
			return d, err
		}
	}
	return heldDir{}, fmt.Errorf("%s holds %d cgroups named %s", parent.Name(), maxSuffix, name)
}

// withSuffix uses a character that no id may hold.
func withSuffix(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprintf("%s~%d", name, n)
}

// passMemoryDown makes the children of a cgroup count towards it.
func passMemoryDown(file *os.File, r roles) error {
	switch {
	case r == unified|memory && !lists(file, "cgroup.subtree_control", "memory"):
		return setMemoryBelow(file, cgroup2.Enable)
	case r.has(memory) && !r.has(unified) && strings.HasPrefix(filepath.Base(file.Name()), treeName):
		// Before Linux 5.11, v1 can be flat. Children inherit this setting.
		if lists(file, "memory.use_hierarchy", "0") {
			return writeFile(file, "memory.use_hierarchy", "1")
		}
	}
	return nil
}

// RemoveEmpty removes a job or step directory and the parents that acctd made for it, as far as they
// are empty. It is for directories that never held a task, or whose tasks have been released.
func RemoveEmpty(path string) {
	for _, prefix := range []string{"step_", "job_", "uid_", treeName} {
		if !strings.HasPrefix(filepath.Base(path), prefix) {
			continue
		}
		if err := unix.Rmdir(path); err != nil && !gone(err) {
			return
		}
		path = filepath.Dir(path)
	}
}
