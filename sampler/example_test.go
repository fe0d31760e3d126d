package sampler_test

import (
	"fmt"
	"log"
	"os/exec"
	"time"

	"github.com/acctd/acctd/sampler"
)

// A meter without a cgroup follows a process and its descendants through /proc, and needs no privilege.
// This one stops a checksum once it has read 16 MiB.
func ExampleMeter() {
	meter := sampler.New(sampler.Options{MaxHeld: 16}).Meter(sampler.Target{})
	defer meter.Close()

	checksum := exec.Command("cksum", "/dev/zero")
	if err := checksum.Start(); err != nil {
		log.Print(err)
		return
	}
	meter.Follow(checksum.Process.Pid)
	for now := range time.Tick(10 * time.Millisecond) {
		sample := meter.Poll(now)
		if sample.ReadBytes.Or(0) >= 16<<20 || sample.Processes.Or(0) == 0 {
			break
		}
	}

	// The final poll comes before Wait, which removes the process from /proc.
	_ = checksum.Process.Kill()
	meter.Final(time.Now())
	_ = checksum.Wait()

	usage, _ := meter.Usage()
	fmt.Println("read 16 MiB:", usage.ReadBytes.Or(0) >= 16<<20)
	fmt.Println("MaxRSS comes from:", usage.MaxRSSSource)
	fmt.Println("OOM kills are known:", usage.OOMKills.Known())
	// Output:
	// read 16 MiB: true
	// MaxRSS comes from: procfs
	// OOM kills are known: false
}
