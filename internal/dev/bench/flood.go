package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/acctd/acctd/internal/dev/flood"
	"github.com/acctd/acctd/internal/node/client"
	"github.com/acctd/acctd/record"
)

const (
	floodingUID = 61001
	workingUID  = 61002

	floodConnections = 1000
	floodRounds      = 5
	ranksPerRound    = 10
	// idleSockets is more than a daemon has open without clients.
	idleSockets = 10
	// floodHeadStart lets the flood use up the credit that the daemon gives to occasional requests.
	floodHeadStart = time.Second
	// floodMetrics is a port of the benchmark's private network namespace.
	floodMetrics = "127.0.0.1:9464"
)

// floodKinds returns the floods that BENCH_FLOODS names, or else all.
func floodKinds() (kinds []flood.Kind) {
	for name := range strings.FieldsFuncSeq(os.Getenv("BENCH_FLOODS"), func(r rune) bool { return r == ',' }) {
		kinds = append(kinds, flood.Kind(name))
	}
	if len(kinds) == 0 {
		return flood.Kinds()
	}
	return kinds
}

// benchFlood has one user start ranks while another floods the daemon, and in between while nobody does.
func benchFlood(kinds []flood.Kind) (err error) {
	dir, err := os.MkdirTemp(".", "state")
	if err != nil {
		return err
	}
	config := dir + "/acctd.toml"
	err = errors.Join(os.Chmod(".", 0o755), os.Chmod(dir, 0o755),
		os.WriteFile(config, fmt.Appendf(nil, "metrics_address = %q\n", floodMetrics), 0o644))
	if err != nil {
		return err
	}
	daemon, err := current.startDaemon(dir, "--config", config)
	if err != nil {
		return err
	}
	defer func() {
		_ = daemon.cmd.Process.Signal(syscall.SIGTERM)
		err = errors.Join(err, daemon.cmd.Wait())
	}()
	// The flooding user needs records, so that queries have something to read.
	seed := asUser(floodingUID, dir, "run", "--quiet", "-n", "200", "--", "true")
	if err := seed.Run(); err != nil {
		return err
	}
	fmt.Printf("flood: ms for acctd exec -- true while another user floods over %d connections, median of %d\n",
		floodConnections, floodRounds*ranksPerRound)
	fmt.Printf("  %-10s %6s %8s %8s %11s   %s\n", "flood", "calm", "flooded", "records", "daemon CPU", "ratio")
	for _, kind := range kinds {
		if err := compareFlood(daemon, kind); err != nil {
			return err
		}
	}
	return nil
}

// asUser returns an acctd command of a user's that uses the daemon of the state directory.
func asUser(uid uint32, stateDir string, args ...string) *exec.Cmd {
	cmd := exec.Command(string(current), args...)
	cmd.Env = append(os.Environ(), "HOME=/nonexistent", "ACCTD_CONFIG="+os.DevNull, "ACCTD_SOCKET="+stateDir+"/socket")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	cmd.Stderr = os.Stderr
	return cmd
}

func compareFlood(daemon *job, kind flood.Kind) error {
	var calm, flooded timings
	var cores []float64
	ranks := 0
	startRanks := func(into *timings) (err error) {
		for range ranksPerRound {
			rank := asUser(workingUID, daemon.stateDir,
				"exec", "--job", string(kind), "--rank", strconv.Itoa(ranks), "--", "true")
			ranks++
			err = errors.Join(err, into.run(rank))
		}
		return err
	}
	for range floodRounds {
		if err := errors.Join(awaitCalm(daemon), startRanks(&calm)); err != nil {
			return err
		}
		flooder, err := startFlood(daemon.stateDir+"/socket", kind)
		if err != nil {
			return err
		}
		began := time.Now()
		before, errBefore := daemon.cpu()
		time.Sleep(floodHeadStart)
		errRanks := startRanks(&flooded)
		after, errAfter := daemon.cpu()
		cores = append(cores, (after-before).Seconds()/time.Since(began).Seconds())
		errKill := flooder.Process.Kill()
		_ = flooder.Wait()
		if err := errors.Join(errBefore, errRanks, errAfter, errKill); err != nil {
			return err
		}
	}
	listed, err := asUser(workingUID, daemon.stateDir, "tasks", "--json", "--duplicates", "-j", string(kind)).Output()
	if err != nil {
		return err
	}
	records := bytes.Count(listed, []byte(`"state":"`+record.Completed+`"`))
	fmt.Printf("  %-10s %6.1f %8.1f %4d/%d %10.0f%%   %s\n", kind, median(calm.wall), median(flooded.wall),
		records, ranks, 100*median(cores), verdict(median(flooded.wall)/median(calm.wall), 2))
	if records != ranks {
		return fmt.Errorf("%d of %d ranks have a record", records, ranks)
	}
	return nil
}

// awaitCalm returns when the daemon has finished the steps and connections that the last flood left it.
func awaitCalm(daemon *job) error {
	asker := client.Client{Socket: daemon.stateDir + "/socket"}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		status, err := asker.Status(context.Background())
		descriptors, errDir := os.ReadDir(fmt.Sprintf("/proc/%d/fd", daemon.collector))
		if err != nil || errDir != nil {
			return errors.Join(err, errDir)
		}
		sockets := 0
		for _, fd := range descriptors {
			target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", daemon.collector, fd.Name()))
			if strings.HasPrefix(target, "socket:") {
				sockets++
			}
		}
		// The working user's step of each flood may stay open, since its launcher is this process.
		if status.Tasks == 0 && status.Steps <= len(flood.Kinds()) && sockets <= idleSockets {
			return nil
		}
	}
	return errors.New("the daemon still has steps or clients two minutes after a flood")
}

// startFlood runs this program as the flooding user, and returns when the flood has begun.
func startFlood(socket string, kind flood.Kind) (*exec.Cmd, error) {
	cmd := exec.Command("./bench", "flooder", string(kind), socket)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: floodingUID, Gid: floodingUID}}
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return nil, errors.Join(fmt.Errorf("the flood of %s did not begin", kind), cmd.Wait())
	}
	return cmd, nil
}

// runFlooder is the flooding user's process. It runs until it is killed.
func runFlooder(kind flood.Kind, socket string) error {
	target := flood.Target{Socket: socket, Metrics: floodMetrics}
	return flood.Run(target, kind, floodConnections, func() { fmt.Println("flooding") })
}
