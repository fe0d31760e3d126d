package store_test

import (
	"context"
	"fmt"
	"os"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// This reads the tasks of one job from all the stores in a state directory. A program of your own would
// take the directory from [store.DefaultDir], or open the cluster's database with sqldb.Open.
func ExampleReader() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "acctd-example-")
	check(err)
	defer func() { _ = os.RemoveAll(dir) }()
	check(os.CopyFS(dir, os.DirFS("../testdata/releases/v1.0.0/state")))

	reader, err := store.OpenAll(ctx, dir)
	check(err)
	defer reader.Close()
	for task, err := range reader.Tasks(ctx, record.Query{Jobs: []record.Selector{"42"}}) {
		check(err)
		if peak, known := task.MaxRSSBytes.Get(); known {
			fmt.Printf("attempt %d rank %s: %s, %d MiB\n", task.Attempt, task.Rank, task.State, peak>>20)
		}
	}
	// Output:
	// attempt 1 rank 0: FAILED, 464 MiB
	// attempt 1 rank 1: OUT_OF_MEMORY, 426 MiB
	// attempt 2 rank 0: COMPLETED, 482 MiB
	// attempt 2 rank 1: COMPLETED, 433 MiB
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
