package main

import (
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// TestReadmeCommands runs each line of the README's sh blocks as written, in order.
func TestReadmeCommands(t *testing.T) {
	testenv.NeedProgram(t, "go")
	readme := readPage(t, filepath.Join(testenv.Root(t), "README.md"))
	user := newNewcomer(t)
	lines := strings.Split(strings.TrimSpace(strings.Join(readme.blocks["sh"], "")), "\n")

	wantLikeSample(t, user.run(t, lines[0]), readme.blocks[""][0])
	for _, line := range lines[1:] {
		command, _, _ := strings.Cut(line, "  #")
		command = strings.TrimSpace(command)
		switch {
		case command == "go test ./...": // it is running
		case command == "sudo systemctl enable --now acctd": // scripts/test-package runs the unit
			user.serve(t)
		case strings.Contains(command, "mpirun"):
			t.Run(command, func(t *testing.T) { user.launch(t, line) })
		case strings.HasSuffix(command, "-j mpi"): // launch has run it
		default:
			want, known := readmeOutputs[command]
			if !known {
				t.Fatalf("add the output of %q to readmeOutputs", command)
			}
			wantMatch(t, command, user.run(t, line), want)
		}
	}
	wantMatch(t, "the page", user.run(t, "cat demo.html"), `(?s)<title>Job demo.*<table.*</html>`)
	for _, text := range readme.blocks["toml"] {
		user.write(t, "example.toml", text)
		user.run(t, "acctd serve --check --config example.toml")
	}
}

const readmeOutlier = `Job demo step 0 \(heat\): 4 ranks on 1 node\n( +!.*\n)* +! rank 2 on n1 `

var readmeOutputs = map[string]string{
	"go install ./cmd/... ./docs/guides/heat": `\A(go: downloading .*\n)*\z`,
	"acctd doctor":                                        `peak memory +(exact|estimate|procfs)`,
	"acctd tasks -j demo":                                 `(demo +0 +[0-3] +n1 +COMPLETED .*\n){4}`,
	"acctd outliers -j demo":                              readmeOutlier,
	"acctd report -j demo":                                `Next time +--mem \d+M --cpus-per-task [12] --time 00:06:00`,
	"acctd report -j demo --html demo.html":               `\A\z`,
	"acctd acct -j demo -o JobID,State,MaxRSS,MaxRSSTask": `demo\.0 +COMPLETED +[\d.]+[KM] +2`,
	"acctd status":                                        `n1`,
	"acctd top":                                           `JOB +STEP +RANK .* MAX RSS`,
}

func wantMatch(t *testing.T, what, output, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(output) {
		t.Errorf("%s does not match %s:\n%s", what, pattern, output)
	}
}

// wantLikeSample compares a run with the one in the README, but for times and small differences in memory.
func wantLikeSample(t *testing.T, output, sample string) {
	t.Helper()
	const peakColumn = 8
	row := regexp.MustCompile(`(?m)^(JOB|demo) .*`)
	rows, sampleRows := row.FindAllString(output, -1), row.FindAllString(sample, -1)
	if len(rows) != 5 || len(sampleRows) != 5 || !slices.Equal(strings.Fields(rows[0]), strings.Fields(sampleRows[0])) {
		t.Fatalf("got\n%s\nbut the README shows\n%s", output, sample)
	}
	for i := 1; i < len(rows); i++ {
		got, want := strings.Fields(rows[i]), strings.Fields(sampleRows[i])
		peak, err := strconv.ParseFloat(strings.TrimPrefix(got[peakColumn], "~"), 64)
		samplePeak, sampleErr := strconv.ParseFloat(want[peakColumn], 64)
		if errors.Join(err, sampleErr) != nil || math.Abs(peak-samplePeak) > samplePeak/10 ||
			got[peakColumn+1] != want[peakColumn+1] || !slices.Equal(got[:6], want[:6]) {
			t.Errorf("got\n%s\nbut the README shows\n%s", rows[i], sampleRows[i])
		}
	}
	if strings.Contains(output, "~") {
		return // an estimate changes the wording, and its bounds may excuse the rank
	}
	figure := regexp.MustCompile(`\d+\\\.\d+|\d{2,}`)
	// Findings on time, and the moment from which a rank differs, depend on what else the machine does.
	timed := regexp.MustCompile(`(?m)^!.* time \(.*|, from .*`)
	for line := range strings.Lines(timed.ReplaceAllString(row.ReplaceAllString(sample, ""), "")) {
		quoted := regexp.QuoteMeta(strings.TrimSpace(line))
		wantMatch(t, "the summary", output, figure.ReplaceAllString(quoted, `[\d.]+`))
	}
}

// guide is a page in docs/guides whose commands can run on any host with exact peaks.
type guide struct {
	name string
	// shorten cuts the jobs to a few steps, for a guide whose claims do not depend on how long they run.
	shorten bool
	// claims are what the prose says of the output. None depends on time.
	claims []string
}

// TestGuideCommands runs the commands of the guides for users, and wants each claim to hold both for the output
// that the guide shows and for the real one. The other guides need a cluster, or a host that is broken.
func TestGuideCommands(t *testing.T) {
	testenv.NeedProgram(t, "go")
	testenv.NeedProgram(t, "taskset")
	testenv.NeedProgram(t, "jq")
	testenv.NeedTracker(t)
	user := newNewcomer(t)
	user.run(t, "go install ./cmd/... ./docs/guides/heat")
	testenv.Need(t, strings.Contains(user.run(t, "acctd doctor"), "peak memory  exact"), "a cgroup for exact peaks")
	for _, g := range []guide{
		{name: "killed", claims: []string{
			`111 +0 +2 +n1 +OUT_OF_MEMORY +SIGKILL .*oom_kills=1`,
			`Next time +--mem 608M .*\n +After an OOM kill the true need is higher than .* this is only a next try`,
			`Memory ran out on n1 at .*, under a limit of 400 MiB\.\s+The kernel killed a process of rank 2`,
			`104 +0 +2 +n1 +COMPLETED .*55\d MiB`,
			`103 +0 +0 +n1 +COMPLETED +0 .*oom_kills=1\n(~.*\n)?job 103 step 0: OUT_OF_MEMORY`,
			`(102 +0 +[01] +n1 +TIMEOUT +SIGTERM .*\n){2}`,
		}},
		{name: "slow", claims: []string{
			`! rank 1 on n1 held .* the median memory`,
			`Job 202 step 0 \(taskset\): 4 ranks on 1 node\n( +!.*\n)* +! .* CPU 0\b`,
		}},
		{name: "request", shorten: true, claims: []string{
			`Memory +\d% of 4\.0 GiB\n +Simultaneous peak: .*\n +Largest task: ~?1[34]\d MiB`,
			`Next time +--mem \d+M --cpus-per-task \d --time 00:06:00\n +Per node: the .* seen on n1, with headroom`,
			`302 +0 +heat +n1 +2 +COMPLETED`,
			`Next time +--mem 1[67]\dM --cpus-per-task \d .*\n.*\n +The busiest task, rank 0, kept`,
			`That is for all but \d+, which should ask for --mem \d+M`,
			`\{"mem_bytes":\d+,`,
		}},
	} {
		t.Run(g.name, func(t *testing.T) {
			blocks := readPage(t, filepath.Join(testenv.Root(t), "docs/guides", g.name+".md")).blocks["console"]
			// The MPI example needs MPI's headers, which no other test does.
			blocks = slices.DeleteFunc(blocks, regexp.MustCompile(`mpirun .*\./pi`).MatchString)
			shown := strings.Join(blocks, "")
			output := user.replay(t, shown, g.shorten)
			for _, claim := range g.claims {
				wantMatch(t, "the guide", shown, claim)
				wantMatch(t, "the output", output, claim)
			}
		})
	}
}

// replay runs each line of a transcript that begins with a prompt, and returns all their output. A command may fail
// only if the transcript shows that its job was killed.
func (n newcomer) replay(t *testing.T, transcript string, shorten bool) string {
	t.Helper()
	steps := regexp.MustCompile(`-steps \d+`)
	killed := regexp.MustCompile(`(?m)^job \w+ step 0: (OUT_OF_MEMORY|TIMEOUT)`)
	var all strings.Builder
	for _, exchange := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		line, shown, _ := strings.Cut(exchange, "\n")
		if shorten {
			line = steps.ReplaceAllString(line, "-steps 3")
		}
		output, err := n.command(t, line).CombinedOutput()
		if err != nil && !killed.MatchString(shown) {
			t.Fatalf("%s: %v\n%s", line, err, output)
		}
		all.Write(output)
	}
	return all.String()
}

// newcomer is a shell with a state directory, socket, configuration and ~/go/bin of its own.
type newcomer struct {
	home string
	env  []string
}

func newNewcomer(t *testing.T) newcomer {
	home := t.TempDir()
	inherited := slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(ACCTD|SLURM|SACCT)_`).MatchString)
	n := newcomer{home: home, env: inherited}
	n.env = append(n.env,
		"ACCTD_STATE_DIR="+home+"/state", "ACCTD_SOCKET="+home+"/sock", "ACCTD_CONFIG="+home+"/acctd.toml",
		"GOBIN="+home, "PATH="+home+":"+os.Getenv("PATH"),
		"GOFLAGS=-buildvcs=false "+os.Getenv("GOFLAGS"), // git refuses to read another user's clone
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1",
		"OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_plm=isolated")
	n.write(t, "acctd.toml", `node = "n1"`)
	return n
}

func (n newcomer) write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(n.home, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (n newcomer) command(t *testing.T, line string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", line)
	cmd.Dir, cmd.Env = n.home, n.env
	if strings.HasPrefix(line, "go ") {
		cmd.Dir = testenv.Root(t)
	}
	return cmd
}

func (n newcomer) run(t *testing.T, line string) string {
	t.Helper()
	output, err := n.command(t, line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return string(output)
}

func (n newcomer) serve(t *testing.T) {
	daemon := n.command(t, "exec acctd serve")
	daemon.Stderr = t.Output()
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()); err != nil {
			t.Errorf("stopping the daemon: %v", err)
		}
	})
	testenv.Await(t, "the daemon", func() bool { return n.command(t, "acctd status").Run() == nil })
}

// launch runs a line with Open MPI, and wants to see its two ranks and their program.
func (n newcomer) launch(t *testing.T, line string) {
	n.run(t, "ln -sf "+testenv.NeedProgram(t, "mpirun.openmpi")+" mpirun")
	testenv.NeedTracker(t) // polls can miss ranks as short as these
	n.run(t, line)
	wantMatch(t, "the ranks", n.run(t, "acctd ranks -j mpi"), `(mpi +ompi-\w+ +[01] +heat +n1 +COMPLETED .*\n){2}`)
	wantMatch(t, "the programs", n.run(t, "acctd programs -j mpi"), `heat +2 .*set the task's peak`)
}

// TestManualLinks follows every relative link and anchor, and wants the README to lead to every page.
func TestManualLinks(t *testing.T) {
	t.Chdir(testenv.Root(t))
	docs, _ := filepath.Glob("docs/*/*.md")
	for _, path := range append(docs, "README.md") {
		for _, link := range readPage(t, path).links {
			target, anchor, _ := strings.Cut(link, "#")
			target = filepath.Join(filepath.Dir(path), target)
			if strings.HasPrefix(link, "#") {
				target = path
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", path, link, err)
			} else if anchor != "" && !slices.Contains(readPage(t, target).anchors, anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", path, link, target)
			}
		}
	}
	for _, path := range docs {
		if !slices.Contains(readPage(t, "README.md").links, path) {
			t.Errorf("the README has no link to %s", path)
		}
	}
}

// page is what the tests need of a Markdown file.
type page struct {
	blocks  map[string][]string // fenced code, by language
	links   []string            // the relative ones
	anchors []string            // of the headings, as GitHub spells them
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	p := page{blocks: map[string][]string{}}
	fence := regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	for _, match := range fence.FindAllStringSubmatch(string(text), -1) {
		p.blocks[match[1]] = append(p.blocks[match[1]], match[2])
	}
	prose := fence.ReplaceAllString(string(text), "")
	for _, match := range regexp.MustCompile(`\]\(([^():\s]+)\)`).FindAllStringSubmatch(prose, -1) {
		p.links = append(p.links, match[1])
	}
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, match := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(prose, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		p.anchors = append(p.anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return p
}
