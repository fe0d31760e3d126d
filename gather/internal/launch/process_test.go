package launch

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestSignalAsSparesAnotherUsersProcess(t *testing.T) {
	cmd := exec.Command("sleep", "600")
	own := uint32(os.Getuid())
	if own == 0 {
		own = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: own, Gid: own}}
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	SignalAs(own+1, cmd.Process.Pid, syscall.SIGKILL)
	SignalAs(own, cmd.Process.Pid, syscall.SIGTERM)
	_ = cmd.Wait()
	if got := cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != syscall.SIGTERM {
		t.Errorf("it died of %v", got)
	}
}
