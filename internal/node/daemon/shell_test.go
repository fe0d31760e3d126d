package daemon_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// shellProgram does with one command what a shell with job control does, and prints what it sees of it.
// Its first argument is code that the job runs before its exec. After a stop it waits for a line on
// descriptor 3, and then brings the job to the foreground.
const shellProgram = `
	use POSIX;
	$| = 1;
	my $setUp = shift;
	open(my $orders, "<&=3");
	open(my $tty, "+<", "/dev/tty");
	sub foreground { local $SIG{TTOU} = "IGNORE"; tcsetpgrp(fileno($tty), $_[0]) if defined fileno($tty) }
	my $job = fork;
	if (!$job) {
		setpgid(0, 0);
		foreground($$);
		print "$$\n";
		eval $setUp;
		die $@ if $@;
		exec @ARGV;
	}
	while (waitpid($job, WUNTRACED) > 0) {
		my $status = ${^CHILD_ERROR_NATIVE};
		foreground($$);
		if (WIFEXITED($status)) { print "exit ", WEXITSTATUS($status), "\n"; last }
		if (WIFSIGNALED($status)) { print "killed ", WTERMSIG($status), "\n"; last }
		print "stopped ", WSTOPSIG($status), "\n";
		<$orders>;
		foreground($job);
		kill "CONT", -$job;
	}`

// shellJob is a command that runs as the job of a shell, in a session of its own.
type shellJob struct {
	tb       testing.TB
	pid      int
	keyboard *os.File // nil without a terminal
	orders   *os.File
	output   *os.File // the job's and the shell's
	lines    *bufio.Reader
	seen     []string
}

// startJob starts a command with the terminal as its input, or else with no terminal and no input.
func (n *node) startJob(tb testing.TB, onTerminal bool, setUp string, command ...string) *shellJob {
	tb.Helper()
	perl := testenv.NeedProgram(tb, "perl")
	cmd := exec.Command(perl, append([]string{"-e", shellProgram, setUp}, command...)...)
	cmd.Env, cmd.Dir = n.env, n.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: onTerminal}
	j := &shellJob{tb: tb}
	if onTerminal {
		var terminal *os.File
		j.keyboard, terminal = testenv.Terminal(tb)
		defer terminal.Close()
		cmd.Stdin = terminal
	}
	shellOrders, orders, err := os.Pipe()
	must(tb, err)
	defer shellOrders.Close()
	output, shellOutput, err := os.Pipe()
	must(tb, err)
	defer shellOutput.Close()
	j.orders, j.output, j.lines = orders, output, bufio.NewReader(output)
	cmd.Stdout, cmd.ExtraFiles = shellOutput, []*os.File{shellOrders}
	must(tb, cmd.Start())
	tb.Cleanup(func() {
		if tb.Failed() && j.pid > 0 {
			_ = syscall.Kill(-j.pid, syscall.SIGKILL)
		}
		_, _, _ = orders.Close(), output.Close(), cmd.Wait()
	})
	j.pid, err = strconv.Atoi(j.next())
	must(tb, err)
	j.seen = nil
	return j
}

// next returns the next line of output, or nothing once every process of the job has ended.
func (j *shellJob) next() string {
	j.tb.Helper()
	must(j.tb, j.output.SetReadDeadline(time.Now().Add(2*time.Minute)))
	line, err := j.lines.ReadString('\n')
	if os.IsTimeout(err) {
		j.tb.Fatalf("the job hangs after %q", j.seen)
	}
	line = strings.TrimSpace(line)
	if line != "" {
		j.seen = append(j.seen, line)
	}
	return line
}

func (j *shellJob) expect(line string) {
	j.tb.Helper()
	if j.next() != line {
		j.tb.Fatalf("want %q at the end of %q", line, j.seen)
	}
}

// finish waits until every process of the job has ended, and returns all lines of output.
func (j *shellJob) finish() []string {
	j.tb.Helper()
	for j.next() != "" {
	}
	return j.seen
}

func (j *shellJob) signal(number syscall.Signal)      { must(j.tb, syscall.Kill(j.pid, number)) }
func (j *shellJob) signalGroup(number syscall.Signal) { must(j.tb, syscall.Kill(-j.pid, number)) }
func (j *shellJob) press(keys string)                 { fmt.Fprint(j.keyboard, keys) }
func (j *shellJob) foreground()                       { fmt.Fprintln(j.orders) }

func (j *shellJob) resize() {
	must(j.tb, unix.IoctlSetWinsize(int(j.keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 132}))
}
