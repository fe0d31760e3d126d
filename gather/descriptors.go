package gather

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// ownDescriptors is what the store, the steps and the program around us may need.
const ownDescriptors = 64

func descriptorLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return 1024
	}
	return int(min(limit.Cur, 1<<24))
}

// launchDescriptors is what launching needs: a pidfd for each task, and the output of each prolog.
func launchDescriptors(tasks int) int { return ownDescriptors + tasks + min(tasks, maxHooks) }

// heldDescriptors is the sampler's share of the limit. Past it, the sampler reopens files at each poll.
func heldDescriptors(tasks int) int {
	if tasks == 0 {
		return max(descriptorLimit()/2-ownDescriptors, 1)
	}
	return max(descriptorLimit()-launchDescriptors(tasks), 1)
}

func checkDescriptors(tasks int) error {
	need, limit := launchDescriptors(tasks), descriptorLimit()
	if need > limit {
		return fmt.Errorf("%d tasks need %d descriptors, and the limit is %d; raise it with ulimit -n, or run fewer",
			tasks, need, limit)
	}
	return nil
}
