package sampler

import (
	"os"
	"os/exec"
	"testing"
)

// A process that is taken for an orphan counts twice: on its own, and in the parent that reaped it.
func TestProcessKeepsItsParentWhileItIsReaped(t *testing.T) {
	h := New(Options{}).host
	for range 300 {
		child := exec.Command("/bin/true")
		if err := child.Start(); err != nil {
			t.Fatal(err)
		}
		p := process{pid: child.Process.Pid}
		if _, err := p.readStat(h); err != nil {
			t.Fatal(err)
		}
		reaped := make(chan error)
		go func() { reaped <- child.Wait() }()
		for err := error(nil); err == nil; {
			_, err = p.readStat(h)
		}
		if err := <-reaped; err != nil || p.parent != os.Getpid() {
			t.Fatalf("the child was last seen with the parent %d, not %d (%v)", p.parent, os.Getpid(), err)
		}
	}
}
