// Package importer reads task records back from JSON Lines and CSV, and those of sacct -P, also after a
// spreadsheet or Windows has saved them. What it cannot read for certain it refuses, naming the line.
package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/acctd/acctd/internal/output/listing"
	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// Import is the import of some files into a store.
type Import struct {
	Options
	Into    *store.Store
	Visible store.Reader // all that listings show, which is more than Into holds
	Scratch bool         // Into is empty, and stands in for what is visible
	Stdin   io.Reader    // the file "-"
	Stderr  io.Writer    // for progress and notices
}

// input is a regular file, or the copy of a pipe, so reading it never waits for another process.
type input struct {
	name   string // safe to print
	path   string
	copied *os.File // the copy of a pipe
	size   int64
}

// Run imports all the files or none.
func (im Import) Run(ctx context.Context, paths []string) (store.Imported, error) {
	var inputs []input
	var total int64
	for _, path := range paths {
		in, err := im.prepare(path)
		if in.copied != nil {
			defer in.copied.Close()
		}
		if err != nil {
			return store.Imported{}, in.wrap(err)
		}
		inputs = append(inputs, in)
		total += in.size
	}
	progress := newProgress(im.Stderr, "read", total)
	defer progress.clear()
	elsewhere, ofSacct := measuredTasks{reader: im.Visible, withImported: im.Scratch}, knownJobs{reader: im.Visible}
	var present int
	count, err := im.Into.ImportWithSteps(ctx, func(yield func(store.ImportedTask, error) bool) {
		for _, in := range inputs {
			err := im.readTasks(in, progress, func(task store.ImportedTask) bool {
				if task.Step != nil {
					return ofSacct.add(ctx, task, yield)
				}
				found, err := elsewhere.has(ctx, &task.Task)
				if found {
					present++
				}
				return found || yield(task, err)
			})
			if errors.Is(err, errStopped) || (err != nil && !yield(store.ImportedTask{}, in.wrap(err))) {
				return
			}
		}
		ofSacct.flush(ctx, yield)
	})
	count.Present += present + ofSacct.present
	return count, err
}

// wrap puts the name of the file before an error, once.
func (in input) wrap(err error) error {
	if inPath, ok := errors.AsType[*os.PathError](err); ok && inPath.Path == in.path {
		err = inPath.Err
	}
	return fmt.Errorf("%s: %w", in.name, err)
}

// prepare copies a pipe to disk: running jobs cannot commit during an import, and so must not wait
// for whoever writes to the pipe. Checking the copy as it grows refuses a bad stream at once.
func (im Import) prepare(path string) (input, error) {
	in := input{name: "standard input", path: path}
	source := im.Stdin
	if path != "-" {
		in.name = listing.Text(path)
		file, err := os.Open(path)
		if err != nil {
			return in, err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return in, err
		}
		if info.Mode().IsRegular() {
			in.size = info.Size()
			return in, nil
		}
		source = file
	}
	var err error
	if in.copied, err = os.CreateTemp(im.Into.Dir(), "import-"); err != nil {
		return in, err
	}
	if err := os.Remove(in.copied.Name()); err != nil {
		return in, err
	}
	progress := newProgress(im.Stderr, "received", 0)
	defer progress.clear()
	err = read(io.TeeReader(source, io.MultiWriter(in.copied, progress)), im.Options, nil, func(store.ImportedTask) bool {
		progress.row()
		return true
	})
	in.size = progress.read
	return in, err
}

func (im Import) readTasks(in input, progress *progress, yield func(store.ImportedTask) bool) error {
	var source io.Reader = io.NewSectionReader(in.copied, 0, in.size)
	if in.copied == nil {
		file, err := os.Open(in.path)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	notice := func(text string) {
		progress.clear()
		fmt.Fprintf(im.Stderr, "acctd: %s: %s\n", in.name, text)
	}
	return read(io.TeeReader(source, progress), im.Options, notice, func(task store.ImportedTask) bool {
		progress.row()
		return yield(task)
	})
}

// maxRemembered bounds the memory of [measuredTasks].
const maxRemembered = 500_000

// measuredTasks knows the tasks in other nodes' stores and the daemon's. To import one of those
// would put a summed step row beside the measured one, and count the step twice.
type measuredTasks struct {
	reader       store.Reader
	withImported bool // else the store that is imported into finds those
	loadedJobs   map[string]bool
	isFinal      map[string]bool // by the id of a task of those jobs
}

// has reports whether the task is stored already, in a state that is no older than the imported one.
func (m *measuredTasks) has(ctx context.Context, task *record.Task) (bool, error) {
	if task.Origin == record.OriginImport && !m.withImported {
		return false, nil
	}
	if !m.loadedJobs[task.Job] {
		if m.loadedJobs == nil || len(m.loadedJobs)+len(m.isFinal) > maxRemembered {
			m.loadedJobs, m.isFinal = map[string]bool{}, map[string]bool{}
		}
		m.loadedJobs[task.Job] = true
		query := record.Query{Jobs: []record.Selector{record.Selector(task.Job)}, Duplicates: true}
		for other, err := range m.reader.Tasks(ctx, query) {
			if err != nil {
				return false, err
			}
			m.isFinal[other.ID] = other.State.Final()
		}
	}
	final, found := m.isFinal[task.ID]
	return final || (found && !task.State.Final()), nil
}
