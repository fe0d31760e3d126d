package daemon_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/acctd/acctd/internal/dev/testenv"
)

const twoRanks = `exec acctd run -q --job 42 --name "$(printf 'a\033b')" -n 2 -- \
	sh -c '[ $ACCTD_RANK = 0 ] && echo; exec workload anon=32 rank=1 anon=32 hold=1000000'`

func (n *node) holdTwoRanks() {
	job := n.hold(twoRanks)
	n.Cleanup(func() {
		_ = job.Process.Signal(syscall.SIGTERM)
		job.finish()
	})
	testenv.Await(n, "a poll of both ranks", func() bool {
		for live, err := range n.Live(n.Context()) {
			return err == nil && len(live.Tasks) == 2 &&
				live.Tasks[0].Now.RSSBytes.Or(0) >= 32<<20 && live.Tasks[1].Now.RSSBytes.Or(0) >= 64<<20
		}
		return false
	})
}

// scrape returns the metrics from the address that the daemon logged.
func (n *node) scrape() string {
	n.Helper()
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(n.read("log"))[1]
	scraper := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := scraper.Get("http://" + address + "/metrics")
	must(n, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(n, err)
	return string(text)
}

// metric returns the value of the first series that matches the pattern, or -1.
func metric(text, pattern string) float64 {
	match := regexp.MustCompile(`(?m)^` + pattern + ` (\S+)$`).FindStringSubmatch(text)
	if match == nil {
		return -1
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

const metricsOn = "metrics_address = '127.0.0.1:0'"

func TestMetrics(t *testing.T) {
	t.Parallel()
	n := newNode(t, metricsOn, "interval = '20ms'").start()
	n.holdTwoRanks()
	text := n.scrape()
	if rss := metric(text, `acctd_step_rss_bytes\{.*job_id="42".*\}`); rss < 94<<20 || rss > 104<<20 {
		t.Errorf("the step holds %v bytes, want 96 MiB", rss)
	}
	for name, value := range map[string]float64{
		"acctd_tasks": 2, "acctd_missed_final_polls_total": 0, "acctd_stuck_steps": 0, "acctd_store_failing": 0,
		`acctd_task_.*`: -1,
	} {
		want(t, name, metric(text, name), value)
	}

	n.configure(metricsOn, "interval = '20ms'", "metrics_per_task = true")
	n.signal(syscall.SIGHUP)
	n.awaitLog("log", "reloaded", 1)
	text = n.scrape()
	if rss := metric(text, `acctd_task_max_rss_bytes\{.*rank="1".*\}`); rss < 64<<20 || rss > 68<<20 {
		t.Errorf("rank 1 has a peak of %v bytes, want 64 MiB", rss)
	}
	lint := exec.Command(testenv.NeedProgram(t, "promtool"), "check", "metrics")
	lint.Stdin = strings.NewReader(text)
	if output, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, output)
	}
}

func TestTopPrintsOnceWhenPiped(t *testing.T) {
	t.Parallel()
	n := newNode(t, "interval = '20ms'")
	wantText(t, n.try("acctd top").stderr, "start it with 'acctd serve'")
	n.start().holdTwoRanks()
	table := n.run("acctd top --sort rss -j 42.0")
	const rows = `^JOB .*\n42 +0 +all .*\n42 +0 +1 .* a\\x1bb .* 6[45]\.. MiB .*\n42 +0 +0 .* 3[23]\.. MiB .*\n$`
	if !regexp.MustCompile(rows).MatchString(table) {
		t.Errorf("got:\n%s", table)
	}
	want(t, "lines for another job", strings.Count(n.run("acctd top -j 4"), "\n"), 1)
}

func TestTopRedrawsATerminalAndRestoresIt(t *testing.T) {
	t.Parallel()
	n := newNode(t, "interval = '20ms'").start()
	n.holdTwoRanks()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Need(t, err == nil, "a pseudo-terminal")
	defer screen.Close()
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer terminal.Close()
	before, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	must(t, err)

	top := n.command("exec acctd top --interval 20ms")
	top.Stdin, top.Stdout = terminal, terminal
	must(t, top.Start())
	defer func() { _ = top.Process.Kill() }()
	var shown []byte
	await := func(text string, times int) {
		for chunk := make([]byte, 4096); bytes.Count(shown, []byte(text)) < times; {
			length, err := screen.Read(chunk)
			must(t, err)
			shown = append(shown, chunk[:length]...)
		}
	}
	await("tasks: 2", 2)
	fmt.Fprint(screen, "q")
	await("\x1b[?1049l", 1)
	must(t, top.Wait())
	after, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	must(t, err)
	want(t, "the terminal's modes", *after, *before)
}
