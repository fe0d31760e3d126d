package top

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/acctd/acctd/internal/output/listing"
)

const (
	enterScreen = "\x1b[?1049h\x1b[?25l" // switch to the terminal's alternate screen, and hide the cursor
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
	ctrlC       = 3
	ctrlD       = 4
)

// Show redraws the table at every interval if out is a terminal, and takes keys from in. Otherwise it
// writes the table once.
func (t *Table) Show(ctx context.Context, in *os.File, out io.Writer, every time.Duration, source Source) error {
	if terminal, isFile := out.(*os.File); isFile && listing.IsTerminal(out) && os.Getenv("TERM") != "dumb" {
		return t.redrawUntilQuit(ctx, in, terminal, every, source)
	}
	return t.printOnce(ctx, out, source)
}

func (t *Table) printOnce(ctx context.Context, out io.Writer, source Source) error {
	steps, err := source(ctx)
	if err == nil {
		_, err = fmt.Fprintln(out, strings.Join(t.Lines(steps, time.Now(), 0), "\n"))
	}
	return err
}

// redrawUntilQuit fails if the source fails at first. It only shows later errors, so that it lasts
// through a restart of the daemon.
func (t *Table) redrawUntilQuit(ctx context.Context, in, out *os.File, every time.Duration, source Source) error {
	if _, err := source(ctx); err != nil {
		return err
	}
	ctx, quit := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	var keyboard errgroup.Group
	keys := make(chan byte)
	if before, err := term.MakeRaw(int(in.Fd())); err == nil {
		defer func() { _ = term.Restore(int(in.Fd()), before) }()
		keyboard.Go(func() error {
			readKeys(ctx, int(in.Fd()), keys, quit)
			return nil
		})
	}
	defer func() {
		quit()
		_ = keyboard.Wait()
	}()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	defer signal.Stop(resized)
	fmt.Fprint(out, enterScreen)
	defer fmt.Fprint(out, leaveScreen)

	for tick := time.Tick(every); ; {
		steps, err := source(ctx)
		if err := t.draw(out, steps, err); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case key := <-keys:
			if order, ok := map[byte]Order{'r': ByRank, 'm': ByMemory, 'c': ByCPU}[key]; ok {
				t.Order = order
			}
		case <-resized:
		case <-tick:
		}
	}
}

func (t *Table) draw(out *os.File, steps []Step, failure error) error {
	width, height, err := term.GetSize(int(out.Fd()))
	if err != nil || width < 1 || height < 1 {
		width, height = 80, 24
	}
	tasks := 0
	for i := range steps {
		tasks += len(steps[i].Tasks)
	}
	now := time.Now()
	title := fmt.Sprintf("%s  steps: %d  tasks: %d  sort: [r]ank [m]emory [c]pu  [q]uit",
		now.Format(time.TimeOnly), len(steps), tasks)
	if failure != nil {
		title = now.Format(time.TimeOnly) + "  " + listing.Text(failure.Error())
	}
	lines := append([]string{title}, t.Lines(steps, now, max(height-1, 1))...)
	for i := range lines {
		lines[i] = clearLine + listing.Cut(lines[i], width-1)
	}
	_, err = fmt.Fprint(out, home+strings.Join(lines, "\r\n")+clearBelow)
	return err
}

// readKeys waits with poll(2) and a timeout, since nothing can interrupt a read from a
// terminal that other programs share.
func readKeys(ctx context.Context, fd int, keys chan<- byte, quit func()) {
	for ctx.Err() == nil {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 100); n < 1 {
			continue
		}
		var key [1]byte
		if n, _ := unix.Read(fd, key[:]); n < 1 || key[0] == 'q' || key[0] == ctrlC || key[0] == ctrlD {
			quit()
			return
		}
		select {
		case keys <- key[0]:
		case <-ctx.Done():
		}
	}
}
