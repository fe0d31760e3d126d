// Command bench measures the collector's cost. scripts/bench builds it, and runs it in a private
// process namespace, in a directory that holds acctd and workload.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/dev/flood"
)

var pairs = flag.Int("pairs", 100, "how often each of the apps runs with and without acctd")

func main() {
	window := flag.Duration("window", 30*time.Second, "how long polls are measured; 30 s holds all periodic work once")
	tasks := flag.String("tasks", "256,2560", "the sizes for scale")
	flag.DurationVar(&warmUp, "warm-up", warmUp, "the age of the tasks at the start of that window")
	flag.Parse()
	if err := run(flag.Arg(0), *window, *tasks); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(section string, window time.Duration, tasks string) error {
	switch section {
	case "poll":
		return benchPoll(window)
	case "scale":
		var sizes []int
		for field := range strings.SplitSeq(tasks, ",") {
			n, err := strconv.Atoi(field)
			if err != nil || n < 1 {
				return fmt.Errorf("%q is not a number of tasks", field)
			}
			sizes = append(sizes, n)
		}
		return benchScale(window, sizes)
	case "apps":
		return benchApps(*pairs)
	case "site":
		return benchSite(window)
	case "timed":
		return runTimed(flag.Arg(1))
	case "spinner":
		runSpinner(window)
		return nil
	case "stream":
		runStream()
		return nil
	case "start":
		return benchStart()
	case "launch":
		return benchLaunch()
	case "release":
		return benchRelease(window)
	case "ranks":
		return errors.Join(benchRanks(), benchMake(flag.Arg(1)))
	case "flood":
		return benchFlood(floodKinds())
	case "flooder":
		return runFlooder(flood.Kind(flag.Arg(1)), flag.Arg(2))
	}
	return fmt.Errorf("there is no section %q; see scripts/bench --help", section)
}

// verdict words a figure against the most that it should be.
func verdict(figure, target float64) string {
	if figure <= target {
		return fmt.Sprintf("%.3g (target %g: met)", figure, target)
	}
	return fmt.Sprintf("%.3g (target %g: MISSED)", figure, target)
}
