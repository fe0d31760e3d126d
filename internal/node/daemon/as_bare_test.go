package daemon_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
	"github.com/acctd/acctd/record"
)

// perlPrelude gives the programs of these tests their words. A handler runs between two statements, so
// they wait in short sleeps.
const perlPrelude = `
	use POSIX; use Config;
	$| = 1;
	my @names = split " ", $Config{sig_name};
	sub say { print @_, "\n" }
	sub on { my ($number, $handler) = @_; $SIG{$names[$number]} = $handler }
	sub report { for my $number (@_) { on $number, sub { say "got $number" } } }
	sub nap { select undef, undef, undef, 0.02 }
	sub idle { say "ready"; nap while 1 }
	sub answer { my $line; $line = readline $_[0] until defined $line; print "read $line" }
	sub terminal { open(my $tty, "+<", "/dev/tty") or do { say "no terminal"; exit 1 }; $tty }
`

func perl(program string) []string { return []string{"perl", "-e", perlPrelude + program} }

// program is a row of the table in [TestJobBehavesAsItDoesBare].
type program struct {
	name     string
	setUp    string // Perl that runs before the command, as the shell's trap and redirections do
	command  []string
	terminal bool            // it needs one
	drive    func(*shellJob) // what the user or the scheduler does
	ending   string
}

// warnings returns the signals that a program can catch, less those that cancel a run and those that the
// manual lists as not passed on.
func warnings() []syscall.Signal {
	others := []syscall.Signal{
		unix.SIGKILL, unix.SIGSTOP, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGCHLD, unix.SIGURG, 33,
	}
	var numbers []syscall.Signal
	for number := syscall.Signal(1); number <= 64; number++ {
		if !slices.Contains(others, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func gotSignal(number syscall.Signal) string { return fmt.Sprint("got ", int(number)) }

// takeEverySignal returns a program that reports each signal until SIGTERM. It makes the system calls
// itself, since the C library keeps some signals, and Perl cannot safely handle others.
func takeEverySignal() string {
	return fmt.Sprintf(`my $all = "\xff" x 8; syscall %d, SIG_BLOCK, $all, 0, 8; say "ready";
		while ((my $number = syscall %d, $all, 0, 0, 8) != SIGTERM) { say "got $number" if $number > 0 }`,
		unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGTIMEDWAIT)
}

// sendEverySignal relies on the order in which a wrapper passes signals on: a second copy of one would
// come before the next that is sent to the process alone.
func sendEverySignal(j *shellJob) {
	j.expect("ready")
	for _, number := range append(warnings(), unix.SIGCHLD, unix.SIGURG, 33) {
		j.signalGroup(number)
		j.expect(gotSignal(number))
	}
	for _, number := range slices.Backward(warnings()) {
		j.signal(number)
		j.expect(gotSignal(number))
	}
	j.signal(unix.SIGTERM)
}

// whenReady returns a drive that does one thing.
func whenReady(do func(*shellJob, syscall.Signal), number syscall.Signal) func(*shellJob) {
	return func(j *shellJob) {
		j.expect("ready")
		do(j, number)
	}
}

// stopAndContinue returns a drive that stops the job, and then has the shell continue it.
func stopAndContinue(stop func(*shellJob), by syscall.Signal) func(*shellJob) {
	return func(j *shellJob) {
		j.expect("ready")
		stop(j)
		j.expect(fmt.Sprint("stopped ", int(by)))
		j.foreground()
	}
}

func signalPrograms() []program {
	const showMasks = "^Sig(Ign|Blk)"
	const untilContinued = `on SIGCONT, sub { say "continued"; exit 4 }; idle`
	programs := []program{
		{name: "exit 130", command: perl("exit 130"), ending: "exit 130"},
		{name: "masks", command: []string{"grep", "-E", showMasks, "/proc/self/status"}, ending: "exit 0"},
		{
			name: "inherited masks", command: []string{"grep", "-E", showMasks, "/proc/self/status"}, ending: "exit 0",
			setUp: `$SIG{$_} = "IGNORE" for qw(HUP INT QUIT USR1 SEGV PIPE ALRM TERM CHLD TSTP URG PROF RTMIN RTMAX);
				sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGUSR2, SIGALRM, SIGTTIN, 24, 40))`,
		},
		{name: "every signal", command: perl(takeEverySignal()), drive: sendEverySignal, ending: "exit 0"},
		{
			name: "ignored signals", setUp: `$SIG{$_} = "IGNORE" for qw(HUP TERM USR1)`, ending: "exit 6",
			command: perl(`on SIGUSR1, sub { exit 6 }; idle`),
			drive: func(j *shellJob) {
				j.expect("ready")
				j.signal(unix.SIGHUP)
				j.signal(unix.SIGTERM)
				j.signal(unix.SIGUSR1)
			},
		},
		{
			name: "blocked signal", setUp: `sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGUSR2))`, ending: "exit 7",
			command: perl(`say "ready"; my $set = POSIX::SigSet->new;
				nap until sigpending($set) and $set->ismember(SIGUSR2); exit 7`),
			drive: whenReady((*shellJob).signal, unix.SIGUSR2),
		},
		{
			name: "warning for the script alone", ending: "exit 0", drive: whenReady((*shellJob).signal, unix.SIGUSR1),
			command: perl(`my $warned; on SIGUSR1, sub { $warned = 1 }; pipe my $in, my $out;
				if (!fork) { on SIGUSR1, "DEFAULT"; close $out; say "ready"; <$in>; say "child lives"; exit }
				nap until $warned; close $out; wait`),
		},
		{
			name: "TSTP", command: perl(untilContinued), ending: "exit 4",
			drive: stopAndContinue(func(j *shellJob) { j.signal(unix.SIGTSTP) }, unix.SIGTSTP),
		},
		{
			name: "STOP for the group", command: perl(untilContinued), ending: "exit 4",
			drive: stopAndContinue(func(j *shellJob) { j.signalGroup(unix.SIGSTOP) }, unix.SIGSTOP),
		},
		{
			name: "KILL for the group", command: perl("idle"), ending: "killed 9",
			drive: whenReady((*shellJob).signalGroup, unix.SIGKILL),
		},
		{
			name: "Ctrl-Z", terminal: true, command: perl(untilContinued), ending: "exit 4",
			drive: stopAndContinue(func(j *shellJob) { j.press("\x1a") }, unix.SIGTSTP),
		},
	}
	for _, number := range []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM} {
		command := perl(fmt.Sprintf(`on %d, sub { say "saving"; exit 5 }; idle`, number))
		programs = append(programs,
			program{name: "caught " + unix.SignalName(number), command: command, ending: "exit 5",
				drive: whenReady((*shellJob).signal, number)},
			program{name: "caught by the group " + unix.SignalName(number), command: command, ending: "exit 5",
				drive: whenReady((*shellJob).signalGroup, number)})
	}
	for _, number := range []syscall.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGPIPE, 34} {
		programs = append(programs, program{
			name: fmt.Sprint("fatal ", int(number)), command: perl("idle"), ending: fmt.Sprint("killed ", int(number)),
			drive: whenReady((*shellJob).signal, number),
		})
	}
	return programs
}

func terminalPrograms() []program {
	const noInput = `open STDIN, "<", "/dev/null"`
	typeLine := func(j *shellJob) {
		j.expect("ready")
		j.press("yes\n")
	}
	return []program{
		{
			name: "what it has", ending: "exit 0",
			command: perl(`say "input: ", -t STDIN ? "terminal" : "other"; open my $tty, "<", "/dev/tty" or exit;
				say "foreground: ", tcgetpgrp(fileno $tty) == getpgrp`),
		},
		{name: "input", terminal: true, command: perl(`say "ready"; answer \*STDIN`), drive: typeLine, ending: "exit 0"},
		{
			name: "prompt", terminal: true, setUp: noInput, command: perl(`say "ready"; answer terminal`),
			drive: typeLine, ending: "exit 0",
		},
		{
			name: "prompt in the background", terminal: true, setUp: noInput + "; foreground(getppid)",
			command: perl(`say "ready"; answer terminal`), ending: "exit 0",
			drive: stopAndContinue(func(j *shellJob) { j.press("yes\n") }, unix.SIGTTIN),
		},
		{
			name: "suspends itself", terminal: true, command: perl(`say "ready"; kill "TSTP", $$; say "back"`),
			drive: stopAndContinue(func(*shellJob) {}, unix.SIGTSTP), ending: "exit 0",
		},
		{
			name: "Ctrl-C", terminal: true, setUp: noInput, command: perl("idle"), ending: "killed 2",
			drive: func(j *shellJob) {
				j.expect("ready")
				j.press("\x03")
			},
		},
		{
			name: "interpreter", terminal: true, ending: "exit 8",
			command: perl(`report SIGINT, SIGQUIT, SIGUSR1, 28; on SIGUSR2, sub { exit 8 }; idle`),
			drive: func(j *shellJob) {
				j.expect("ready")
				for _, key := range []string{"\x03", "\x03", "\x1c", "\x03"} {
					j.press(key)
					j.next()
					j.signal(unix.SIGUSR1) // by the time that this is passed on, the wrapper has dealt with the key
					j.expect(gotSignal(unix.SIGUSR1))
				}
				j.resize()
				j.expect(gotSignal(unix.SIGWINCH))
				j.signal(unix.SIGUSR2)
			},
		},
	}
}

// wrapper is a way to run a program under acctd.
type wrapper struct {
	name  string
	words func(tb testing.TB) []string
}

func wrappers() []wrapper {
	run := []string{"acctd", "run", "-q", "--grace", "1h"}
	return []wrapper{
		{"run", func(tb testing.TB) []string {
			return slices.Concat(run, []string{"--peak", "estimate", "--state-dir", tb.TempDir(), "--"})
		}},
		{"run with a daemon", func(testing.TB) []string { return slices.Concat(run, []string{"--"}) }},
		{"exec", func(testing.TB) []string { return []string{"acctd", "exec", "--"} }},
	}
}

// endingOfRun returns how acctd run ends after a program that ended so. Its exit status for signal N is
// 128+N, as its manual says. It dies only of SIGINT, and of a SIGKILL that reaches it too.
func endingOfRun(ending string) string {
	number, err := strconv.Atoi(strings.TrimPrefix(ending, "killed "))
	if err != nil || number == int(unix.SIGINT) || number == int(unix.SIGKILL) {
		return ending
	}
	return fmt.Sprint("exit ", 128+number)
}

func (p program) observe(t *testing.T, n *node, onTerminal bool, wrapper []string) []string {
	job := n.startJob(t, onTerminal, p.setUp, slices.Concat(wrapper, p.command)...)
	if p.drive != nil {
		p.drive(job)
	}
	return job.finish()
}

func TestJobBehavesAsItDoesBare(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	for _, p := range slices.Concat(signalPrograms(), terminalPrograms()) {
		for place, onTerminal := range map[string]bool{"on a terminal": true, "off a terminal": false} {
			if p.terminal && !onTerminal {
				continue
			}
			t.Run(p.name+"/"+place, func(t *testing.T) {
				t.Parallel()
				bare := p.observe(t, n, onTerminal, nil)
				last := len(bare) - 1
				want(t, "the ending of the bare program", bare[last], p.ending)
				for _, w := range wrappers() {
					wanted := slices.Clone(bare)
					if w.name != "exec" {
						wanted[last] = endingOfRun(p.ending)
					}
					t.Run(w.name, func(t *testing.T) {
						if seen := p.observe(t, n, onTerminal, w.words(t)); !slices.Equal(seen, wanted) {
							t.Errorf("got %q, want %q", seen, wanted)
						}
					})
				}
			})
		}
	}
}

func TestEveryRankCanPromptAndStop(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	job := n.startJob(t, true, "", slices.Concat(strings.Fields("acctd run -q -n 3 --"),
		perl(`say "ready"; answer terminal`))...)
	for range 3 {
		job.expect("ready")
	}
	job.press("\x1a")
	job.expect("stopped 20")
	job.foreground()
	for range 3 {
		job.press("yes\n")
		job.expect("read yes")
	}
	job.expect("exit 0")
}

// The rank has the signal before the wrapper knows of it, and exits with a code that would requeue it.
func TestSignalForTheGroupCancelsARankThatExitsAtOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	for id, cancel := range map[string]func(*shellJob){
		"term": func(j *shellJob) { j.signalGroup(unix.SIGTERM) },
		"key":  func(j *shellJob) { j.press("\x03") },
	} {
		job := n.startJob(t, true, "", slices.Concat(strings.Fields("acctd run -q --requeue-exit 75 --job "+id+" --"),
			perl(`on $_, sub { _exit 75 } for SIGINT, SIGTERM; idle`))...)
		job.expect("ready")
		cancel(job)
		job.expect("exit 75")
		want(t, id, ending(n.onlyTask(id).Outcome), "CANCELLED 75")
	}
}

func TestRankThatIsStoppedByItsPidDoesNotStopTheWrapper(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	for _, w := range wrappers() {
		job := n.startJob(t, false, "", slices.Concat(w.words(t), perl(`my $rank = $$;
			if (!fork) { kill "STOP", $rank; nap for 1..10; kill "CONT", $rank; exit } wait`))...)
		want(t, w.name, strings.Join(job.finish(), " "), "exit 0")
	}
}

// The collector's own writes pass the limit, and the kernel signals it for each.
func TestWrappersOwnFileLimitDoesNotReachTheJob(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	prlimit := testenv.NeedProgram(t, "prlimit")
	got := n.try(`acctd run -q --peak estimate --state-dir own -- sh -c '
		` + prlimit + ` --pid $PPID --fsize=1:; acctd exec -- true; sleep 0.2
		` + prlimit + ` --pid $PPID --fsize=unlimited:
		echo alive'`)
	want(t, "output", got.stdout, "alive\n")
}

func TestGraceIsTheTimeFromTheWarningToTheKill(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	// Each of these takes longer to save its work than the default allows.
	const save = `on SIGTERM, sub { $SIG{TERM} = "IGNORE"; sleep 6; say "saved"; exit 0 }; `
	for name, c := range map[string]struct{ grace, program, output string }{
		"task":       {"1h", save + `idle`, "saved, exit 0"},
		"its child":  {"1h", `on SIGTERM, sub {}; if (!fork) { ` + save + `idle } 1 until wait > 0`, "saved, exit 0"},
		"leftover":   {"1h", save + `exit if fork; nap while 1`, "saved, exit 0"},
		"none":       {"0", `$SIG{TERM} = "IGNORE"; say "ready"; sleep 4; say "alive"`, "exit 137"},
		"none after": {"0", `$SIG{TERM} = "IGNORE"; exit if fork; sleep 4; say "alive"`, "exit 0"},
	} {
		for store, flags := range map[string]string{"daemon": "", "own": "--peak estimate --state-dir " + t.TempDir()} {
			job := n.startJob(t, false, "",
				slices.Concat(strings.Fields("acctd run -q "+flags+" --grace "+c.grace+" --"), perl(c.program))...)
			if strings.Contains(c.program, "idle") || strings.Contains(c.program, "ready") {
				job.expect("ready")
				job.seen = nil
				job.signal(unix.SIGTERM)
			}
			defer func() { want(t, name+", "+store, strings.Join(job.finish(), ", "), c.output) }()
		}
	}
	for _, grace := range []string{"-1", "25h", "soon", "''"} {
		got := n.try("acctd run --grace " + grace + " -- true")
		want(t, "the status for --grace "+grace, got.status.ExitStatus(), 125)
	}
}

func TestDaemonBoundsAUsersGrace(t *testing.T) {
	t.Parallel()
	n := newNode(t, "peak = 'estimate'").start()
	wantText(t, n.try(as(t, ann)+"acctd run --grace 2h -- true").stderr, "one hour at most", string(record.Completed))
}
