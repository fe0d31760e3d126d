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
	Stdin   io.Reader    // the file "-"
	Stderr  io.Writer    // for progress and notices
}

// input is a file that can be read without waiting.
type input struct {
	name  string // safe to print
	path  string
	spool *os.File // the copy of a pipe
	size  int64
}

// Run imports all the files or none.
func (im Import) Run(ctx context.Context, paths []string) (store.Imported, error) {
	var inputs []input
	var total int64
	for _, path := range paths {
		in, err := im.prepare(path)
		if in.spool != nil {
			defer in.spool.Close()
		}
		if err != nil {
			return store.Imported{}, in.fault(err)
		}
		inputs, total = append(inputs, in), total+in.size
	}
	progress := newProgress(im.Stderr, "read", total)
	defer progress.clear()
	elsewhere := finished{reader: im.Visible}
	var present int
	count, err := im.Into.Import(ctx, func(yield func(record.Task, error) bool) {
		for _, in := range inputs {
			err := im.each(in, progress, func(task record.Task) bool {
				found, err := elsewhere.has(ctx, &task)
				if found {
					present++
				}
				return found || yield(task, err)
			})
			if errors.Is(err, errStopped) || (err != nil && !yield(record.Task{}, in.fault(err))) {
				return
			}
		}
	})
	count.Present += present
	return count, err
}

func (in input) fault(err error) error {
	if inPath, ok := errors.AsType[*os.PathError](err); ok && inPath.Path == in.path {
		err = inPath.Err
	}
	return fmt.Errorf("%s: %w", in.name, err)
}

// prepare copies a pipe to disk: running jobs cannot commit during an import, and so must not wait
// for whoever writes to the pipe. Checking the copy as it grows refuses a bad stream at once.
func (im Import) prepare(path string) (input, error) {
	in, source := input{name: "standard input", path: path}, im.Stdin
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
		if in.size, source = info.Size(), file; info.Mode().IsRegular() {
			return in, nil
		}
	}
	var err error
	if in.spool, err = os.CreateTemp(im.Into.Dir(), "import-"); err != nil {
		return in, err
	}
	if err := os.Remove(in.spool.Name()); err != nil {
		return in, err
	}
	progress := newProgress(im.Stderr, "received", 0)
	defer progress.clear()
	err = read(io.TeeReader(source, io.MultiWriter(in.spool, progress)), im.Options, nil, func(record.Task) bool {
		progress.row()
		return true
	})
	in.size = progress.read
	return in, err
}

func (im Import) each(in input, progress *progress, yield func(record.Task) bool) error {
	var source io.Reader = io.NewSectionReader(in.spool, 0, in.size)
	if in.spool == nil {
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
	return read(io.TeeReader(source, progress), im.Options, notice, func(task record.Task) bool {
		progress.row()
		return yield(task)
	})
}

// maxRemembered bounds the memory of [finished].
const maxRemembered = 500_000

// finished knows the measured tasks in other nodes' stores and the daemon's. To import one of those
// would put a summed step row beside the measured one, and count the step twice.
type finished struct {
	reader    store.Reader
	jobs, ids map[string]bool
}

func (f *finished) has(ctx context.Context, task *record.Task) (bool, error) {
	if task.Origin == record.OriginImport {
		return false, nil
	}
	if !f.jobs[task.Job] {
		if f.jobs == nil || len(f.jobs)+len(f.ids) > maxRemembered {
			f.jobs, f.ids = map[string]bool{}, map[string]bool{}
		}
		f.jobs[task.Job] = true
		for other, err := range f.reader.Tasks(ctx, record.Query{Jobs: []record.Selector{record.Selector(task.Job)}, Duplicates: true}) {
			if err != nil {
				return false, err
			}
			f.ids[other.ID] = other.State.Final()
		}
	}
	final, found := f.ids[task.ID]
	return final || (found && !task.State.Final()), nil
}
