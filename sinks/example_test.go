package sinks_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/store"
)

// failureAlerts is a sink that announces each task that failed.
type failureAlerts struct {
	announced map[string]bool // by task id
}

func (*failureAlerts) Takes() sinks.Content { return sinks.Records }

// Write may be given a record again, after a failure or a crash, so it goes by the record's id.
func (a *failureAlerts) Write(_ context.Context, batch sinks.Batch) error {
	for _, task := range batch.Tasks {
		if task.State != record.Failed || a.announced[task.ID] {
			continue
		}
		_, err := fmt.Printf("rank %s of job %s failed with exit code %s\n", task.Rank, task.Job, task.ExitCode)
		if err != nil {
			return err // the batch is offered again later
		}
		a.announced[task.ID] = true
	}
	return nil
}

// Check and Rest have nothing to do, since this sink has no server.
func (*failureAlerts) Check(context.Context) error { return nil }
func (*failureAlerts) Rest()                       {}

// A sink of one's own is given all that a store holds, and all that is committed later.
func ExampleSink() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	records, err := store.Open(ctx, dir, "n1")
	if err != nil {
		log.Panic(err)
	}
	defer records.Close()

	alerts := &failureAlerts{announced: map[string]bool{}}
	delivery, err := sinks.New(records, nil, sinks.Target{Sink: alerts, Name: "alerts", Address: "standard output"})
	if err != nil {
		log.Panic(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = delivery.Run(ctx) })
	defer running.Wait() // Run must end before the store is closed
	defer cancel()

	// In a real program, package gather commits the records.
	job := record.JobKey{Cluster: "local", Job: "42", Run: "a", Attempt: 1, Origin: record.OriginRun}
	task := record.Task{
		StepKey: record.StepKey{JobKey: job, Step: "0", Node: "n1"},
		Rank:    record.Known(3),
		Outcome: record.Outcome{State: record.Failed, ExitCode: record.Known(2), Start: record.At(time.Now())},
	}
	task.ID = task.TaskID(task.Rank, task.Start)
	if _, err := records.Commit(ctx, store.Batch{Tasks: []record.Task{task}}); err != nil {
		log.Panic(err)
	}
	if err := delivery.Flush(ctx); err != nil {
		log.Panic(err)
	}
	// Output: rank 3 of job 42 failed with exit code 2
}
