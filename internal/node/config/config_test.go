package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/acctd/acctd/record"
)

const (
	sqlSink    = "[[sink]]\ntype = \"sql\"\nurl = \"postgres://acctd:hunter2@db/acct\"\n"
	influxSink = "[[sink]]\ntype = \"influx\"\nurl = \"http://influx:8086\"\n"
	clean      = "cluster = \"alpha\" # é\nnode = \"n1\"\nstate_dir = \"state\"\n" +
		sqlSink + influxSink + "database = \"slurm\"\nschema = \"slurm\"\ntimeout = \"1.5d\"\n"
)

// load reads text as the file a.toml in the working directory.
func load(t *testing.T, text string) (Config, error) {
	t.Helper()
	return Load(write(t, ".", "a.toml", text))
}

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := parse("/etc/a/acctd.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func utf16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
	return encoded
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestValuesAndDefaults(t *testing.T) {
	c := mustParse(t, clean)
	if c.Cluster != "alpha" || c.Node != "n1" || c.StateDir != "/etc/a/state" || c.Socket != "" || len(c.Sinks) != 2 {
		t.Fatalf("got %+v", c)
	}
	sql, influx := c.Sinks[0], c.Sinks[1]
	if sql.Address() != "postgres://db/acct" || sql.Timeout.Duration != 30*time.Second ||
		influx.Schema != "slurm" || influx.Points != "task" || !*influx.Gzip ||
		influx.Timeout.Duration != 36*time.Hour {
		t.Errorf("got %+v", c.Sinks)
	}
	if c := mustParse(t, ""); c.Cluster != "local" || record.CheckID("node", c.Node) != nil {
		t.Errorf("an empty file gives %+v", c)
	}
}

// A change in these names would make every node deliver its whole store again.
func TestDefaultNamesNeverChange(t *testing.T) {
	c := mustParse(t, clean)
	if c.Sinks[0].Name != "sql-48faa05d" || c.Sinks[1].Name != "influx-cfe21f4a" {
		t.Errorf("got %s and %s", c.Sinks[0].Name, c.Sinks[1].Name)
	}
	other := mustParse(t, strings.Replace(clean, "acctd:hunter2", "other", 1))
	if other.Sinks[0].Name != c.Sinks[0].Name {
		t.Error("the name depends on the credentials")
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	t.Chdir(t.TempDir())
	want, err := load(t, clean)
	if err != nil {
		t.Fatal(err)
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	otherCase := strings.NewReplacer("cluster", "Cluster", `"sql"`, `"SQL"`, `schema = "slurm"`, `SCHEMA = "Slurm"`)
	for name, text := range map[string]string{
		"BOM":             "\uFEFF" + clean,
		"CRLF":            crlf,
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"no last newline": strings.TrimSpace(clean),
		"UTF-16LE":        utf16(unicode.LittleEndian, unicode.UseBOM, crlf),
		"UTF-16BE":        utf16(unicode.BigEndian, unicode.UseBOM, crlf),
		"letter case":     otherCase.Replace(clean),
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		_, err := load(t, utf16(order, unicode.IgnoreBOM, crlf))
		if err == nil || !strings.Contains(err.Error(), "UTF-16 without a byte order mark does; save it as UTF-8") {
			t.Errorf("UTF-16 without a mark: got %v", err)
		}
	}
}

func TestErrorsSayWhereTheFaultIs(t *testing.T) {
	const bucket = influxSink + "bucket = \"b\"\n"
	const advice = `write key = "value", with quotes around all but whole numbers, true and false`
	var manyKeys strings.Builder
	for i := range maxKeys + 1 {
		fmt.Fprintf(&manyKeys, "k%d = 1\n", i)
	}
	for _, c := range []struct{ text, want string }{
		{"\n\nclustr = \"a\"", ` line 3: unknown key "clustr"; did you mean "cluster"?`},
		{"[sinks]\n", ` line 1: unknown key "sinks"; did you mean "sink"?`},
		{"url = \"a\"", ` line 1: unknown key "url"; did you mean "sink.url"?`},
		{bucket + "token = \"hunter2\"", ` line 5: unknown key "sink.token"; secrets go in token_file or token_env`},
		{bucket + "node = \"n1\"", ` line 5: unknown key "sink.node"; move it above the first [table]`},
		{manyKeys.String(), ` line 2001: a file can have at most 2000 keys`},

		{"node = n1", ` line 1: column 8: ` + advice},
		{"node = “n1”", ` line 1: column 8: ` + advice + ` (unexpected character U+201C '“')`},
		{"\u00a0node = \"n1\"", ` line 1: column 1: ` + advice + ` (unexpected character U+00A0)`},
		{strings.Replace(sqlSink, "acct\"", "acct", 1), ` line 3: column 40: `},
		{"node = \"a\"\n# caf\xe9", ` line 2: this is not UTF-8`},
		{"node = \"a\"\nnode = \"b\"", ` line 2: toml: key node is already defined`},
		{"node = \"a\"\nNode = \"b\"", `: "Node" and "node" are the same key`},
		{sqlSink + "[[Sink]]", `: "Sink" and "sink" are the same key`},
		{sqlSink + "URL = \"mysql://db/acct\"", `: "sink.URL" and "sink.url" are the same key`},

		{"node = 7", ` line 1: node: write text in quotes`},
		{"max_tasks_per_user = \"7\"", ` line 1: max_tasks_per_user: write a whole number`},
		{"interval = [1]", ` line 1: interval: "[1]" is not a span`},
		{"node.x = 1", ` line 1: node.x: this kind of value does not belong here`},
		{"sink = 7", ` line 1: sink: start each sink with the line [[sink]]`},
		{bucket + "gzip = \"yes\"", ` line 5: sink.gzip: write true or false`},
		{bucket + "timeout = \"soon\"", ` line 5: sink.timeout: "soon" is not a span`},
		{bucket + "timeout = 30", `: sink.timeout: "30" is not a span`},
		{"retention_size = 512\nretention_age = 30", `: retention_age: "30" is not a span`},

		{"node = \"a/b\"", `: node: the name "a/b" contains '/'`},
		{"#\ncluster = \"\"", `: cluster: the name "" must have 1 to 64`},
		{"interval = \"1ms\"", `: interval: 1ms between polls is too short`},
		{"peak = \"high\"", `: peak: "high" is not known; write "auto" or "exact" or "estimate"`},
		{"[[sink]]\nurl = \"http://a\"", `: sink 1: type: missing; write "sql" or "influx"`},
		{"[sink]\ntype = \"sql\"", `: sink 1: url: write a URL`},
		{"\nsink = [{type = \"sql\"}]", `: sink 1: url: write a URL such as postgres://`},
		{sqlSink + sqlSink, `: sink 2: name: sink 1 has the same name or destination`},
		{sqlSink + "bucket = \"b\"", `: sink 1: bucket: this key is for type "influx"; an SQL sink has`},
		{sqlSink + "gzip = false", `: sink 1: gzip: this key is for type "influx"`},
		{sqlSink + "token_env = \"T\"", `: sink 1: token_env: this key is for type "influx"`},
		{sqlSink + "password_file = \"p\"\npassword_env = \"P\"", `: sink 1: password_env: give password_file or`},
		{sqlSink + influxSink, `: sink 2: database: give database`},
		{sqlSink + bucket + "schema = \"x\"", `: sink 2: schema: "x" is not known; write "acctd" or "slurm"`},
		{bucket + "name = \"../x\"", `: sink 1: name: `},
		{bucket + "password_file = \"p\"", `: sink 1: username: a password needs`},
		{bucket + "ca_file = \"ca.pem\"", `: sink 1: ca_file: `},
		{strings.Replace(sqlSink, "2@", "2%@", 1), `: sink 1: url: write a URL`},
		{
			strings.Replace(sqlSink, "hunter2", "1/hunter2", 1),
			`: sink 1: url: a password in a URL must be percent-encoded`,
		},
		{strings.Replace(bucket, "8086", "8086?p=hunter2", 1), `: sink 1: url: give the server's address alone`},
	} {
		_, err := parse("a.toml", []byte(c.text))
		if err == nil || !strings.HasPrefix(err.Error(), "a.toml"+c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.200q\ngot  %v\nwant a.toml%s", c.text, err, c.want)
		}
	}
}

// A row of sinkTypes names its keys as text, so the compiler cannot check them.
func TestSinkTypesAgreeWithTheKeys(t *testing.T) {
	known := knownKeys()
	for _, row := range sinkTypes {
		if len(row.schemes) == 0 || row.exampleURL == "" || row.takes == nil || row.open == nil {
			t.Errorf("type %s needs schemes, exampleURL, takes and open", row.name)
		}
		keys := slices.Clone(row.keys)
		for _, secret := range row.secrets {
			keys = append(keys, secret+fileSuffix, secret+envSuffix)
		}
		for _, key := range keys {
			if known["sink."+key] == nil {
				t.Errorf("type %s has the key %s; add a field for it to Sink", row.name, key)
			}
		}
	}
	for name := range known {
		key, ofSink := strings.CutPrefix(name, "sink.")
		if ofSink && len(typeNames(func(row sinkType) bool { return row.has(key) })) == 0 {
			t.Errorf("no type has the key %s; add it to a row of sinkTypes", key)
		}
	}
}

func TestWhichFileIsRead(t *testing.T) {
	dir := t.TempDir()
	own := write(t, dir, "own", `node = "own"`)
	site := write(t, dir, "site", `node = "site"`)
	absent := filepath.Join(dir, "absent")
	for _, c := range [][3]string{{own, site, own}, {absent, site, site}, {"", site, site}, {absent, absent, ""}} {
		if got, err := loadDefault(c[0], c[1], false); err != nil || got.Path != c[2] {
			t.Errorf("%q: read %q, %v", c, got.Path, err)
		}
	}
	for path, want := range map[string]string{
		absent: "no such file", dir: "is a directory", "/dev/zero": "larger than 1.0 MiB",
	} {
		_, err := Load(path)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestSecrets(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("ACCTD_TEST_SECRET", "hunter 2")
	for _, sink := range []Sink{
		{TokenEnv: "ACCTD_TEST_SECRET"},
		{TokenFile: write(t, dir, "plain", "hunter 2\n")},
		{TokenFile: write(t, dir, "windows", "\uFEFFhunter 2\r\n")},
		{TokenFile: write(t, dir, "PowerShell", utf16(unicode.LittleEndian, unicode.UseBOM, "hunter 2\r\n"))},
	} {
		sink.Type = "influx"
		if secrets, err := sink.ReadSecrets(); secrets["token"] != "hunter 2" || err != nil {
			t.Errorf("%+v: got %q, %v", sink, secrets, err)
		}
	}
	for _, sink := range []Sink{
		{PasswordEnv: "hunter2"}, // the secret where its name belongs
		{PasswordFile: write(t, dir, "empty", "\n")},
		{PasswordFile: write(t, dir, "two", "user\nhunter2\n")},
		{PasswordFile: write(t, dir, "no mark", utf16(unicode.LittleEndian, unicode.IgnoreBOM, "hunter2"))},
		{PasswordFile: filepath.Join(dir, "absent")},
	} {
		sink.Type = SQL
		_, err := sink.ReadSecrets()
		if err == nil || strings.Contains(err.Error(), "hunter") || !strings.Contains(err.Error(), "password_") {
			t.Errorf("%+v: got %v", sink, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte("sink = [{type = 'sql', url = 'mysql://a/b'}]\n[a.b]\nc.d = 1"))
	oneLine := regexp.MustCompile(`^a\.toml( line [1-9][0-9]*)?: [^\n]+$`)
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := parse("a.toml", text); err != nil && !oneLine.MatchString(err.Error()) {
			t.Errorf("%q: %v", text, err)
		}
	})
}
