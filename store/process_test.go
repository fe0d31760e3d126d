package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/schematest"
	"github.com/acctd/acctd/record"
)

const childMark = "child"

// child is the test binary as another process. Its arguments begin with a state directory.
func child(role string, args []string) error {
	ctx := context.Background()
	_, _ = io.Copy(io.Discard, os.Stdin) // the starting gun
	switch role {
	case "commit": // journal mode, job id, how many steps of three tasks
		s, err := open(ctx, filepath.Join(args[0], "n1"), args[1])
		if err != nil {
			return err
		}
		for n := 0; fmt.Sprint(n) != args[3]; n++ {
			id := fmt.Sprint(args[2], "-", n)
			if _, err := s.Commit(ctx, Batch{Tasks: job(id, 3)}); err != nil {
				return err
			}
			fmt.Println(id)
		}
		return s.Close()
	case "as-user": // prints the count of tasks that it can read, then opens the store
		if os.Geteuid() == 0 {
			if err := syscall.Setuid(65534); err != nil {
				return err
			}
		}
		r, err := OpenAll(ctx, args[0])
		if err != nil {
			return err
		}
		for task, err := range r.Tasks(ctx, record.Query{}) {
			fmt.Println(task.ID, err)
		}
		_, err = Open(ctx, args[0], args[1])
		return err
	default:
		return errors.New("no such role")
	}
}

func childCommand(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), self, append([]string{childMark}, args...)...)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func TestFirstRunsAtOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		runs := 64
		if testing.Short() {
			runs = 8
		}
		wait, fire, err := os.Pipe()
		must(t, err)
		defer wait.Close()
		var all []*exec.Cmd
		for run := range runs {
			cmd := childCommand(t, "commit", dir, mode, fmt.Sprint(run), "1")
			cmd.Stdin, cmd.Stderr = wait, new(strings.Builder)
			must(t, cmd.Start())
			all = append(all, cmd)
		}
		must(t, fire.Close())
		allTasks(t, openAll(t, dir)) // a reader meets no half-made store
		for _, cmd := range all {
			if err := cmd.Wait(); err != nil {
				t.Errorf("%v: %s", err, cmd.Stderr)
			}
		}
		schematest.Count(t, openAll(t, dir).Tasks(t.Context(), record.Query{}), 3*runs)
	})
}

func TestKilledAtAnyInstant(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		random := rand.New(rand.NewPCG(1, 2))
		var confirmed []string
		for run := range 10 {
			cmd := childCommand(t, "commit", dir, mode, fmt.Sprint(run), "forever")
			output, err := cmd.StdoutPipe()
			must(t, errors.Join(err, cmd.Start()))
			lines := bufio.NewReader(output)
			if run > 3 { // the first ones may die while making the store
				_, err := lines.Peek(1)
				must(t, err)
			}
			time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
			must(t, cmd.Process.Kill())
			text, _ := io.ReadAll(lines)
			_ = cmd.Wait()
			confirmed = append(confirmed, strings.Fields(string(text))...)
		}
		ranks := map[string]int{}
		for _, task := range allTasks(t, openAll(t, dir)) {
			ranks[task.Job]++
		}
		for _, id := range confirmed {
			same(t, "the tasks of confirmed job "+id, ranks[id], 3)
		}
		for id, n := range ranks {
			same(t, "the tasks of job "+id, n, 3)
		}
	})
}

func TestReadOnlyDirectory(t *testing.T) {
	inBothModes(t, func(t *testing.T, dir, mode string) {
		s, tasks := openIn(t, dir, mode), job("1", 1)
		commit(t, s, Batch{Tasks: tasks})
		must(t, s.Close())
		for path, mode := range files(t, dir) {
			must(t, os.Chmod(path, 0o555))
			t.Cleanup(func() { _ = os.Chmod(path, mode) })
		}
		must(t, os.Chmod(filepath.Dir(dir), 0o755))
		for _, node := range []string{"n1", "new"} {
			output, _ := childCommand(t, "as-user", dir, node).CombinedOutput()
			read, complaint, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
			same(t, "what a reader sees", read, tasks[0].ID+" <nil>")
			wantError(t, errors.New(complaint), "is read-only")
		}
	})
}
