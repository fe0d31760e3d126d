// Command heat is the job that the README and the guides measure. Each rank computes how heat spreads from one
// hot edge through a square plate of its own.
//
// Usage:
//
//	heat [-steps N] [-threads N] [-keep RANK] SIZE...
//
// Rank 0 takes the first SIZE, rank 1 the second, and so on; the last also serves all further ranks. A plate has
// SIZE by SIZE cells, and each cell takes 16 bytes.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
)

func main() {
	steps := flag.Int("steps", 50, "steps of time to compute")
	threads := flag.Int("threads", 1, "threads that share the rows of the plate")
	growing := flag.Int("keep", -1, "the `rank` that keeps the plate of every tenth step, and so grows")
	flag.Parse()
	rank, size, err := rankAndSize(flag.Args())
	if err != nil || *threads < 1 {
		fmt.Fprintln(os.Stderr, "usage: heat [-steps N] [-threads N] [-keep RANK] SIZE...")
		os.Exit(2)
	}

	now, next := newPlate(size), newPlate(size)
	var kept [][]float64
	for step := range *steps {
		advance(next, now, size, *threads)
		now, next = next, now
		if rank == *growing && step%10 == 0 {
			kept = append(kept, slices.Clone(now))
		}
	}
	if rank == 0 {
		fmt.Printf("heat: %.1f degrees beside the hot edge\n", now[size+size/2])
	}
	if len(kept) > 0 {
		fmt.Printf("heat: rank %d kept %d plates\n", rank, len(kept))
	}
}

// rankAndSize returns the rank that mpirun, acctd run or srun gave this process, and the size of its plate.
func rankAndSize(sizes []string) (rank, size int, err error) {
	rank, err = strconv.Atoi(cmp.Or(
		os.Getenv("OMPI_COMM_WORLD_RANK"), os.Getenv("PMI_RANK"), os.Getenv("ACCTD_RANK"), os.Getenv("SLURM_PROCID"), "0"))
	if err != nil || rank < 0 || len(sizes) == 0 {
		return 0, 0, strconv.ErrSyntax
	}
	size, err = strconv.Atoi(sizes[min(rank, len(sizes)-1)])
	if err != nil || size < 3 {
		return 0, 0, strconv.ErrRange
	}
	return rank, size, nil
}

// newPlate returns a plate at 20 degrees whose first row is at 100.
func newPlate(size int) []float64 {
	plate := make([]float64, size*size)
	for cell := range plate {
		plate[cell] = 20
	}
	for column := range size {
		plate[column] = 100
	}
	return plate
}

// advance gives each inner cell of next the mean of its four neighbours in now.
func advance(next, now []float64, size, threads int) {
	var group sync.WaitGroup
	for thread := range threads {
		group.Go(func() {
			for row := 1 + thread; row < size-1; row += threads {
				for cell := row*size + 1; cell < (row+1)*size-1; cell++ {
					next[cell] = (now[cell-1] + now[cell+1] + now[cell-size] + now[cell+size]) / 4
				}
			}
		})
	}
	group.Wait()
}
