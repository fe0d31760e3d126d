package selection

import (
	"context"
	"iter"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/store"
)

// RankOnGPU says that one rank used one device. Its keys are a stable interface, and its figures are those of the
// rank on all its devices.
type RankOnGPU struct {
	ID string `json:"id"`
	record.StepKey
	Launch         string       `json:"launch"`
	Rank           record.Int   `json:"rank"`
	GPU            string       `json:"gpu"`
	MaxMemoryBytes record.Int   `json:"gpu_max_memory_bytes"`
	BusyUS         record.Int   `json:"gpu_busy_us"`
	Flags          record.Flags `json:"flags"`
}

// GPUs streams the devices of the selected ranks.
func GPUs(ctx context.Context, r store.Reader, s *Selection) iter.Seq2[RankOnGPU, error] {
	return func(yield func(RankOnGPU, error) bool) {
		for rank, err := range Ranks(ctx, r, s) {
			if err != nil {
				yield(RankOnGPU{}, err)
				return
			}
			for _, uuid := range rank.GPUList.UUIDs() {
				if !yield(RankOnGPU{rank.ID, rank.StepKey, rank.Launch, rank.Rank, uuid, rank.GPUMaxMemoryBytes, rank.GPUBusyUS, rank.Flags}, nil) {
					return
				}
			}
		}
	}
}
