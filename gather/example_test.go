package gather_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/acctd/acctd/gather"
	"github.com/acctd/acctd/store"
)

func Example() {
	dir, err := os.MkdirTemp("", "acctd-example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	if err := runThreeRanks(context.Background(), dir); err != nil {
		log.Print(err)
	}
	// Output:
	// rank 0: COMPLETED, exit code 0
	// rank 1: FAILED, exit code 1
	// rank 2: FAILED, exit code 2
}

func runThreeRanks(ctx context.Context, stateDir string) error {
	records, err := store.Open(ctx, stateDir, "node1")
	if err != nil {
		return err
	}
	defer records.Close()
	gatherer, err := gather.Open(ctx, gather.Options{Store: records, Node: "node1"})
	if err != nil {
		return err
	}
	defer gatherer.Close()

	result, err := gatherer.Run(ctx, gather.Job{Tasks: 3, Command: []string{"sh", "-c", "exit $ACCTD_RANK"}})
	for _, task := range result.Tasks {
		fmt.Printf("rank %v: %s, exit code %v\n", task.Rank, task.State, task.ExitCode)
	}
	return err
}
