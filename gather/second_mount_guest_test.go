//go:build guest

package gather_test

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/acctd/acctd/gather"
)

// A service with a read-only file system, as the daemon is, sees every mount outside /sys as read-only.
func TestGuestSecondMountChangesNothing(t *testing.T) {
	before := newExactRig(t).Level()
	dir := t.TempDir()
	const script = `mount --rbind /sys/fs/cgroup "$0" &&
		for point in $(findmnt -Rlno TARGET "$0"); do mount -o remount,bind,ro "$point" || exit; done`
	t.Cleanup(func() { _ = exec.Command("umount", "-R", dir).Run() })
	if text, err := exec.Command("sh", "-c", script, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	rig := newExactRig(t)
	if after := rig.Level(); after.Layout != before.Layout || !slices.Equal(after.Under, before.Under) {
		t.Errorf("got %+v, and without the second mount %+v", after, before)
	}
	wantExact(t, "task", rig.run(t, gather.Job{Command: exactWork(t, "anon=16")}).Tasks[0].Peak, 16<<20)
}
