package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/acctd/acctd/internal/dev/testenv"
)

// browser drives one tab of Chromium through the DevTools protocol, over a pair of pipes.
type browser struct {
	requests *os.File
	replies  *bufio.Reader
	session  string
	sent     int
	events   []string
}

func startBrowser(t *testing.T) *browser {
	t.Helper()
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe", "--hide-scrollbars",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	chromium := testenv.NeedProgram(t, "chromium")
	// Not t.TempDir: a helper process that writes its last file must not fail the test.
	profile, err := os.MkdirTemp("", "acctd-chromium")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	pipe := func() (r, w *os.File) {
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = r.Close(), w.Close() })
		return r, w
	}
	theirRequests, requests := pipe()
	replies, theirReplies := pipe()
	cmd := exec.Command(chromium, append(args, "--user-data-dir="+profile)...)
	cmd.ExtraFiles, cmd.Env = []*os.File{theirRequests, theirReplies}, append(os.Environ(), "HOME="+profile)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = theirRequests.Close(), theirReplies.Close()
	t.Cleanup(func() {
		_ = requests.Close() // Chromium exits when its pipe closes
		defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	})
	_ = replies.SetReadDeadline(time.Now().Add(5 * time.Minute))

	b := &browser{requests: requests, replies: bufio.NewReader(replies)}
	target := b.call(t, "Target.createTarget", `{"url":"about:blank"}`).TargetID
	b.session = b.call(t, "Target.attachToTarget", fmt.Sprintf(`{"targetId":%q,"flatten":true}`, target)).SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(t, domain+".enable", "{}")
	}
	return b
}

type browserResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
	ExceptionDetails    json.RawMessage
}

func (b *browser) call(t *testing.T, method, params string) browserResult {
	t.Helper()
	b.sent++
	session := ""
	if b.session != "" {
		session = fmt.Sprintf(`,"sessionId":%q`, b.session)
	}
	fmt.Fprintf(b.requests, `{"id":%d,"method":%q,"params":%s%s}`+"\x00", b.sent, method, params, session)
	for {
		message, err := b.replies.ReadString(0)
		var reply struct {
			ID     int
			Error  json.RawMessage
			Result browserResult
		}
		if err == nil {
			err = json.Unmarshal([]byte(strings.TrimSuffix(message, "\x00")), &reply)
		}
		if err != nil || reply.Error != nil || reply.Result.ExceptionDetails != nil {
			t.Fatalf("%s: %v %s", method, err, message)
		}
		if reply.ID == b.sent {
			return reply.Result
		}
		b.events = append(b.events, message)
	}
}

// eval returns the value of a JavaScript expression as text.
func (b *browser) eval(t *testing.T, expression string) string {
	t.Helper()
	quoted, _ := json.Marshal("String(" + expression + ")")
	return b.call(t, "Runtime.evaluate", fmt.Sprintf(`{"expression":%s}`, quoted)).Result.Value
}

func (b *browser) open(t *testing.T, path string) {
	t.Helper()
	b.events = nil
	b.call(t, "Page.navigate", fmt.Sprintf(`{"url":%q}`, "file://"+path))
	testenv.Await(t, "the page", func() bool {
		return b.eval(t, "location.pathname + document.readyState") == path+"complete"
	})
}

func (b *browser) emulate(t *testing.T, scheme string, width int) {
	t.Helper()
	b.call(t, "Emulation.setEmulatedMedia",
		fmt.Sprintf(`{"features":[{"name":"prefers-color-scheme","value":%q}]}`, scheme))
	b.call(t, "Emulation.setDeviceMetricsOverride",
		fmt.Sprintf(`{"width":%d,"height":800,"deviceScaleFactor":1,"mobile":false}`, width))
}
