package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/gather"
)

const (
	// slurmSpoolName is the spool's name in the state directory, where the plugin puts it by default.
	slurmSpoolName = "slurm-spool"
	// spoolEvery can be long: while we run, the plugin spools only if we failed to answer.
	spoolEvery = 2 * time.Second
)

// run takes in the spools until ctx ends.
func (w *watcher) run(ctx context.Context) error {
	ticker := time.NewTicker(spoolEvery)
	defer ticker.Stop()
	for {
		_ = w.sweep(ctx) // it has logged its trouble, and tries again
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

// sweep takes in the spools, and ends the steps whose slurmstepd died without a report.
func (w *watcher) sweep(ctx context.Context) error {
	w.intake.Lock()
	defer w.intake.Unlock()
	// slurmstepd spools before it exits, so look for the dead first and for their reports second.
	orphans := slices.DeleteFunc(w.gatherer.Steps(), func(step *gather.Step) bool {
		return step.Spec().Watched == nil || !abandoned(step.Spec())
	})
	w.entering.Lock()
	spools := slices.Clone(w.spools)
	w.entering.Unlock()

	var errs []error
	for _, dir := range spools {
		err := w.takeSpool(ctx, dir)
		if err == nil {
			delete(w.trouble, dir)
		} else if ctx.Err() == nil && w.trouble[dir] != err.Error() {
			w.trouble[dir] = err.Error()
			w.log.Warn("cannot take in the Slurm plugin's spool yet", "error", err)
		}
		errs = append(errs, err)
	}
	for _, step := range orphans {
		startEnding(step)
	}
	return errors.Join(errs...)
}

// takeSpool removes each report only once its records are on disk. A crash in between has it taken
// in again, which changes nothing.
func (w *watcher) takeSpool(ctx context.Context, dir string) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(files) == 0 {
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
			if err := w.takeFile(ctx, path); ctx.Err() != nil {
				return context.Cause(ctx)
			} else if first == nil {
				first = err
			}
		case ".partial": // its writer was killed
			if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
				_ = os.Remove(path)
			}
		}
	}
	return first
}

func isPrivate(info fs.FileInfo) bool {
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	return (owner == 0 || owner == os.Geteuid()) && info.Mode().Perm()&0o022 == 0
}

func (w *watcher) takeFile(ctx context.Context, path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) { // another daemon shares the spool
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	report, err := w.readSpooled(file)
	if err != nil {
		w.log.Error("set a spooled report aside", "file", path+".bad", "error", err)
		return os.Rename(path, path+".bad")
	}
	if err := w.finish(ctx, report); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (w *watcher) readSpooled(file *os.File) (*stepReport, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || !isPrivate(info) {
		return nil, errors.New("it is not a plain file that only root can write to")
	}
	report, err := readStepReport(file)
	if err != nil {
		return nil, err
	}
	return report, report.checkFinal()
}

// abandoned reports whether a step's slurmstepd is gone, and so will send no report.
func abandoned(spec gather.StepSpec) bool {
	if spec.Owner.PID != 0 {
		process, err := procfs.NewProc(spec.Owner.PID)
		if err != nil {
			return errors.Is(err, os.ErrNotExist)
		}
		stat, err := process.Stat()
		return err == nil && (stat.State == "Z" || stat.Starttime > spec.Owner.Ticks)
	}
	_, err := os.Stat(spec.Watched.Step[0])
	return errors.Is(err, os.ErrNotExist)
}
