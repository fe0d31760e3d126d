package gather

import (
	"os"

	"github.com/acctd/acctd/gather/internal/hierarchy"
	"github.com/acctd/acctd/gather/internal/launch"
)

// AdoptAux moves a waiting prolog or epilog into the step, where it counts for no task.
func (s *Step) AdoptAux(process Process) error {
	s.entering.Lock()
	defer s.entering.Unlock()
	if s.life.currentPhase() != stepOpen {
		return ErrEnded
	}
	if !process.Alive() {
		return nil
	}
	if _, ok := s.cgroups.admits(s.g.host.layout, process.PID); !ok {
		return nil
	}
	return s.cgroups.dirs.PlaceAux(hierarchy.Process{PID: process.PID})
}

// launchAux starts a prolog or epilog that is born in the step. It needs [stepCgroups.canFork].
func (s *Step) launchAux(command launch.Command) (*launch.Process, error) {
	var child *launch.Process
	err := s.cgroups.dirs.PlaceAux(forkInto(command, &child))
	return child, err
}

// forkInto describes a process that is started when its cgroup is ready. Its handle is stored in child.
func forkInto(command launch.Command, child **launch.Process) hierarchy.Process {
	return hierarchy.Process{Fork: func(unifiedDir *os.File) (err error) {
		*child, err = launch.Start(command, unifiedDir)
		return err
	}}
}
