package slurm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/internal/node/intake"
	"github.com/acctd/acctd/store"
)

const (
	// defaultSpoolName is the spool's name in the state directory, where the plugin puts it by default.
	defaultSpoolName = "slurm-spool"
	// sweepInterval can be long: while the daemon runs, the plugin spools only what it failed to answer.
	sweepInterval = 2 * time.Second
	// partialAge is the age at which the writer of an unfinished report is taken to have been killed.
	partialAge = time.Hour
)

// spoolList is the spool directories: the default one, and those that reports have named.
type spoolList struct {
	mu   sync.Mutex
	dirs []string
}

func (l *spoolList) add(dir string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.dirs, dir) {
		l.dirs = append(l.dirs, dir)
	}
}

func (l *spoolList) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.dirs)
}

// Run takes in the final reports from the spools until ctx ends. It also ends the steps whose
// slurmstepd died without a report.
func (b *Backend) Run(ctx context.Context) {
	s := newSweeper(b)
	ticks := time.Tick(sweepInterval)
	for {
		_ = s.sweep(ctx) // it has logged the error, and the next sweep tries again
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// sweeper is the state of [Backend.Run]. Only that goroutine uses it, so it needs no lock.
type sweeper struct {
	backend   *Backend
	lastError map[string]string // by spool, so that a lasting error is logged once
}

func newSweeper(b *Backend) *sweeper { return &sweeper{backend: b, lastError: map[string]string{}} }

func (s *sweeper) sweep(ctx context.Context) error {
	// slurmstepd spools its report before it exits. So if we look for the dead first and for reports
	// second, no step is ended without a report that it does have.
	abandoned := slices.DeleteFunc(s.backend.gatherer.Steps(), func(step *gather.Step) bool {
		return !isAbandoned(step.Spec())
	})
	var errs []error
	for _, dir := range s.backend.spools.all() {
		err := s.takeSpool(ctx, dir)
		if err == nil {
			delete(s.lastError, dir)
		} else if ctx.Err() == nil && s.lastError[dir] != err.Error() {
			s.lastError[dir] = err.Error()
			s.backend.log.Warn("cannot take in the Slurm plugin's spool yet", "error", err)
		}
		errs = append(errs, err)
	}
	for _, step := range abandoned {
		intake.StartEnding(step)
	}
	return errors.Join(errs...)
}

// takeSpool takes in all the reports in a directory that it can, and returns the first error.
func (s *sweeper) takeSpool(ctx context.Context, dir string) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(files) == 0) {
		return nil
	}
	if err != nil {
		return err
	}
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() || !isPrivate(info) {
		return fmt.Errorf("%s must be a directory that only its owner, root, can write to", dir)
	}
	var first error
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		switch filepath.Ext(path) {
		case ".json":
			err := s.takeFile(ctx, path)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if first == nil {
				first = err
			}
		case ".partial":
			if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > partialAge {
				_ = os.Remove(path)
			}
		}
	}
	return first
}

// takeFile removes a report only once its records are on disk. After a crash in between, the report
// is taken in again, which changes nothing.
func (s *sweeper) takeFile(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) { // another daemon shares the spool, and was faster
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	report, err := readSpooled(file)
	if err != nil {
		s.backend.store.CountLoss(store.Loss{
			Kind: store.LostRecords, Detail: fmt.Sprintf("set a spooled report aside as %s.bad: %v", path, err),
		})
		return os.Rename(path, path+".bad")
	}
	if err := s.backend.End(ctx, report); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func readSpooled(file *os.File) (*Report, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || !isPrivate(info) {
		return nil, errors.New("it is not a plain file that only root can write to")
	}
	report, err := ReadReport(file)
	if err != nil {
		return nil, err
	}
	return report, report.checkFinal()
}

// isPrivate reports whether only root or the daemon's own user can write to a file.
func isPrivate(info fs.FileInfo) bool {
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	return (owner == 0 || owner == os.Geteuid()) && info.Mode().Perm()&0o022 == 0
}

// isAbandoned reports whether a step is a watched one whose slurmstepd is gone, and so will send no report.
func isAbandoned(spec gather.StepSpec) bool {
	if spec.Watched == nil {
		return false
	}
	if spec.Owner.PID == 0 && len(spec.Watched.Step) == 0 {
		return false
	}
	if spec.Owner.PID == 0 { // slurmstepd is in another PID namespace, so the step's cgroup must tell
		_, err := os.Stat(spec.Watched.Step[0])
		return errors.Is(err, os.ErrNotExist)
	}
	process, err := procfs.NewProc(spec.Owner.PID)
	if err != nil {
		return errors.Is(err, os.ErrNotExist)
	}
	stat, err := process.Stat()
	return err == nil && (stat.State == "Z" || stat.Starttime > spec.Owner.Ticks)
}
