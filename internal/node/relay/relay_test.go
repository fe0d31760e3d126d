package relay

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/gather"
)

func TestKeyPressIsNotPassedOnWhenTheProbeLacksIt(t *testing.T) {
	r := &Relay{out: make(chan gather.RelayedSignal)}
	defer r.Start()()
	for signal, toGroup := range map[gather.RelayedSignal]bool{
		{Number: unix.SIGINT, FromTerminal: true}:  true,
		{Number: unix.SIGQUIT, FromTerminal: true}: true,
		{Number: unix.SIGINT}:                      false,
		{Number: unix.SIGHUP, FromTerminal: true}:  false, // a hang-up reaches only the leader of the session
	} {
		go r.handOut(t.Context(), []gather.RelayedSignal{signal})
		got := <-r.Signals()
		close(got.Done)
		if got.ToGroup != toGroup {
			t.Errorf("%+v: to the group is %v", signal, got.ToGroup)
		}
	}
}
