package devices

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/acctd/acctd/internal/base/devices/gpu"
)

const helperName = "acctd-nvml"

// helpers has the pids of those that have not been reaped. Its lock is held across a start.
var helpers = struct {
	sync.Mutex
	pids map[int]bool
}{pids: map[int]bool{}}

// IsHelper reports whether a child of this process is a helper, and so belongs to no task.
func IsHelper(pid int) bool {
	helpers.Lock()
	defer helpers.Unlock()
	return helpers.pids[pid]
}

// nvidia reads through the helper.
type nvidia struct {
	path string

	mu      sync.Mutex
	running *helper
}

type helper struct {
	process *os.Process
	pipes   []io.Closer
	in      *json.Encoder
	out     *json.Decoder
	reaped  chan struct{}
}

// helperBeside does not search PATH, since root runs what it finds.
func helperBeside() string {
	self, _ := os.Executable()
	return filepath.Join(filepath.Dir(self), helperName)
}

func (n *nvidia) Read(request gpu.Request) ([]gpu.Device, error) {
	h, err := n.helper()
	if err != nil {
		return nil, err
	}
	var reply gpu.Reply
	if h.in.Encode(request) != nil || h.out.Decode(&reply) != nil {
		return nil, errors.New(helperName + " has died or hung")
	}
	if reply.Error != "" {
		return nil, errors.New(helperName + ": " + reply.Error)
	}
	return reply.Devices, nil
}

// helper starts no second one beside one that cannot be killed.
func (n *nvidia) helper() (*helper, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if h := n.running; h != nil {
		select {
		case <-h.reaped:
			h.stop()
		default:
			return h, nil
		}
	}
	cmd := exec.Command(n.path)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "GOMAXPROCS=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // a Ctrl-C is for the job
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	helpers.Lock()
	defer helpers.Unlock()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, fmt.Errorf("starting %s: %w", helperName, err)
	}
	h := &helper{cmd.Process, []io.Closer{in, out}, json.NewEncoder(in), json.NewDecoder(out), make(chan struct{})}
	helpers.pids[cmd.Process.Pid], n.running = true, h
	go func() {
		_, _ = cmd.Process.Wait()
		helpers.Lock()
		defer helpers.Unlock()
		delete(helpers.pids, cmd.Process.Pid)
		close(h.reaped)
	}()
	return h, nil
}

func (h *helper) stop() {
	_ = h.process.Kill()
	for _, pipe := range h.pipes {
		_ = pipe.Close()
	}
}

func (n *nvidia) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.running != nil {
		n.running.stop()
	}
}
