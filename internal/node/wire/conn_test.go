package wire

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// pair returns the two ends of a connection, through a path that is too long for a sockaddr_un.
func pair(t testing.TB, maxLine int) (client, server *Conn) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 200))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	listener, err := Listen(dir + "/s")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err = Dial(dir + "/s")
	if err != nil {
		t.Fatal(err)
	}
	accepted, err := listener.AcceptUnix()
	if err != nil {
		t.Fatal(err)
	}
	server = NewConn(accepted, maxLine)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestDescriptorsStayWithTheirLine(t *testing.T) {
	client, server := pair(t, MaxRequest)
	lines := []struct {
		text string
		fds  []int
	}{{"a", nil}, {"b", []int{1, 2}}, {"c", nil}, {strings.Repeat("d", 5000), []int{2}}, {"e", []int{1}}}
	for _, line := range lines {
		if err := client.WriteLine([]byte(line.text+"\n"), line.fds...); err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range lines {
		text, files, err := server.ReadLine()
		if err != nil || string(text) != want.text || len(files) != len(want.fds) {
			t.Fatalf("got %.9q with %d descriptors (%v), want %.9q with %d",
				text, len(files), err, want.text, len(want.fds))
		}
		files.Close()
	}
}

func TestLimits(t *testing.T) {
	for name, send := range map[string]func(*Conn) error{
		"long line":   func(c *Conn) error { return c.WriteLine([]byte("123456789\n")) },
		"endless":     func(c *Conn) error { return c.WriteLine([]byte("123456789")) },
		"descriptors": func(c *Conn) error { return c.WriteLine([]byte("\n"), 2, 2, 2, 2, 2) },
		"descriptors in drips": func(c *Conn) error {
			return errors.Join(c.WriteLine([]byte("a"), 2, 2, 2), c.WriteLine([]byte("b"), 2, 2, 2))
		},
	} {
		client, server := pair(t, 8)
		if err := send(client); err != nil {
			t.Fatal(err)
		}
		if _, _, err := server.ReadLine(); CodeOf(err) != Limit {
			t.Errorf("%s: got %v, want a limit", name, err)
		}
	}
}

func TestPeer(t *testing.T) {
	client, server := pair(t, 8)
	want := Peer{os.Getpid(), uint32(os.Geteuid()), uint32(os.Getegid())}
	if got, err := server.Peer(); err != nil || got != want {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
	before := server.HungUp()
	_ = client.Close()
	if before || !server.HungUp() {
		t.Errorf("hung up before the close: %v, after it: %v", before, server.HungUp())
	}
}

func TestLinesAreFlat(t *testing.T) {
	for want, body := range map[string]any{
		`{"ok":true}`: struct{}{},
		`{"ok":true,"task_id":"1","step_id":"a\nb"}`: Adopted{"1", "a\nb"},
	} {
		if got, err := Line(Reply{OK: true}, body); err != nil || string(got) != want+"\n" {
			t.Errorf("got %s (%v), want %s", got, err, want)
		}
	}
}

func FuzzReadLine(f *testing.F) {
	f.Add([]byte(`{"v":1,"op":"adopt","rank":3}` + "\n\nrest"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		const maxLine = 40
		client, server := pair(t, maxLine)
		var sender errgroup.Group
		sender.Go(func() error { return errors.Join(client.WriteLine(sent), client.CloseWrite()) })
		defer func() { _, _ = server.Close(), sender.Wait() }()
		for rest, whole := sent, true; whole; {
			var want []byte
			want, rest, whole = bytes.Cut(rest, []byte("\n"))
			got, _, err := server.ReadLine()
			switch {
			case len(want) > maxLine && CodeOf(err) == Limit, !whole && errors.Is(err, io.EOF):
				return
			case err != nil || !bytes.Equal(got, want) || len(got) > maxLine:
				t.Fatalf("got %q (%v), want %q", got, err, want)
			}
			if err := Decode(got, &Adopt{}); err != nil && CodeOf(err) != BadRequest {
				t.Fatalf("%q gives %v", got, err)
			}
		}
	})
}
