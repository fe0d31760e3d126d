package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/acctd/acctd/record"
)

const (
	sqlSink    = "[[sink]]\ntype = \"sql\"\nurl = \"postgres://acctd:hunter2@db/acct\"\n"
	influxSink = "[[sink]]\ntype = \"influx\"\nurl = \"http://influx:8086\"\n"
	clean      = "cluster = \"alpha\" # é\nnode = \"n1\"\nstate_dir = \"state\"\n" + sqlSink + influxSink + "database = \"slurm\"\nschema = \"slurm\"\ntimeout = \"1.5d\"\n"
)

func mustParse(t *testing.T, text string) Config {
	t.Helper()
	c, err := parse("/etc/a/acctd.toml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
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
		influx.Schema != "slurm" || influx.Points != "task" || !*influx.Gzip || influx.Timeout.Duration != 36*time.Hour {
		t.Errorf("got %+v", c.Sinks)
	}
	if c := mustParse(t, ""); c.Cluster != "local" || record.CheckID("node", c.Node) != nil {
		t.Errorf("an empty file gives %+v", c)
	}
}

// A change in these names would make every node deliver its whole store again.
func TestDefaultNamesLast(t *testing.T) {
	c := mustParse(t, clean)
	if c.Sinks[0].Name != "sql-48faa05d" || c.Sinks[1].Name != "influx-cfe21f4a" {
		t.Errorf("got %s and %s", c.Sinks[0].Name, c.Sinks[1].Name)
	}
	if other := mustParse(t, strings.Replace(clean, "acctd:hunter2", "other", 1)); other.Sinks[0].Name != c.Sinks[0].Name {
		t.Error("the name depends on the credentials")
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	want := mustParse(t, clean)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, mark).NewEncoder().String(crlf)
		return text
	}
	for name, text := range map[string]string{
		"BOM": "\uFEFF" + clean, "CRLF": crlf, "CR": strings.ReplaceAll(clean, "\n", "\r"), "no last newline": strings.TrimSpace(clean),
		"UTF-16LE": utf16(unicode.LittleEndian, unicode.UseBOM), "UTF-16BE": utf16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16 without a mark": utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"letter case":           strings.NewReplacer("cluster", "Cluster", `"sql"`, `"SQL"`, `schema = "slurm"`, `SCHEMA = "Slurm"`).Replace(clean),
	} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestErrorsNameLineAndKey(t *testing.T) {
	bucket := influxSink + "bucket = \"b\"\n"
	for text, want := range map[string]string{
		"\n\nclustr = \"a\"":                                 `line 3: unknown key "clustr"; did you mean "cluster"?`,
		"[sinks]\n":                                          `line 1: unknown key "sinks"; did you mean "sink"?`,
		bucket + "token = \"hunter2\"":                       `line 5: unknown key "sink.token"; secrets go in token_file or token_env`,
		bucket + "node = \"n1\"":                             `line 5: unknown key "sink.node"; move it above the first [table]`,
		"node = \"a/b\"":                                     `line 1: node: the name "a/b" contains '/'`,
		"#\ncluster = \"\"":                                  `line 2: cluster: the name "" must have 1 to 64`,
		"node = 7":                                           `line 1: node: write text in quotes`,
		"node = n1":                                          `line 1: node: write text`,
		"node = “n1”":                                        `line 1: node: write straight quotes`,
		"\u00a0node = \"n1\"":                                `line 1: node: write a plain space`,
		"node = \"a\"\nnode = \"b\"":                         `line 2: node: key node is already defined`,
		"node = \"a\"\nNode = \"b\"":                         `line 2: node: already given as "node"`,
		"node = \"a\"\n# caf\xe9":                            `line 2: this is not UTF-8`,
		"[[sink]]\nurl = \"http://a\"":                       `line 1: sink.type: missing`,
		"[sink]\ntype = \"sql\"":                             `line 1: sink.url: write a URL`,
		sqlSink + "[[Sink]]":                                 `line 4: sink: already given as "sink"`,
		"\nsink = [{type = \"sql\"}]":                        `line 2: sink.url: write a URL such as postgres://`,
		sqlSink + sqlSink:                                    `line 4: sink.name: an earlier sink`,
		sqlSink + "bucket = \"b\"":                           `line 4: sink.bucket: this key is for type "influx"`,
		sqlSink + influxSink:                                 `line 4: sink.database: give database`,
		sqlSink + bucket + "schema = \"x\"":                  `line 8: sink.schema: "x" is not known; write "acctd" or "slurm"`,
		bucket + "timeout = \"soon\"":                        `line 5: sink.timeout: "soon" is not a span`,
		bucket + "timeout = 30":                              `line 5: sink.timeout: "30" is not a span`,
		bucket + "gzip = \"yes\"":                            `line 5: sink.gzip: write true or false`,
		bucket + "name = \"../x\"":                           `line 5: sink.name: `,
		bucket + "password_file = \"p\"":                     `line 1: sink.username: a password needs`,
		bucket + "ca_file = \"ca.pem\"":                      `line 5: sink.ca_file: `,
		strings.Replace(sqlSink, "2@", "2%@", 1):             `line 3: sink.url: write a URL`,
		strings.Replace(sqlSink, "hunter2", "1/hunter2", 1):  `line 3: sink.url: a password in a URL must be percent-encoded`,
		strings.Replace(sqlSink, "acct\"", "acct", 1):        `line 3: url: `,
		strings.Replace(bucket, "8086", "8086?p=hunter2", 1): `line 3: sink.url: give the server's address alone`,
	} {
		_, err := parse("a.toml", []byte(text))
		if err == nil || !strings.HasPrefix(err.Error(), "a.toml "+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q\ngot  %v\nwant a.toml %s", text, err, want)
		}
	}
}

func TestWhichFileIsRead(t *testing.T) {
	dir := t.TempDir()
	own, site, absent := write(t, dir, "own", `node = "own"`), write(t, dir, "site", `node = "site"`), filepath.Join(dir, "absent")
	for _, c := range [][3]string{{own, site, own}, {absent, site, site}, {"", site, site}, {absent, absent, ""}} {
		if got, err := loadDefault(c[0], c[1], false); err != nil || got.Path != c[2] {
			t.Errorf("%q: read %q, %v", c, got.Path, err)
		}
	}
	for path, want := range map[string]string{absent: "no such file", dir: "is a directory", "/dev/zero": "larger than 1.0 MiB"} {
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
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
	} {
		if token, err := sink.Token(); token != "hunter 2" || err != nil {
			t.Errorf("%+v: got %q, %v", sink, token, err)
		}
	}
	for _, sink := range []Sink{
		{PasswordEnv: "hunter2"}, // the secret where its name belongs
		{PasswordFile: write(t, dir, "empty", "\n")},
		{PasswordFile: write(t, dir, "two", "user\nhunter2\n")},
		{PasswordFile: filepath.Join(dir, "absent")},
	} {
		if _, err := sink.Password(); err == nil || strings.Contains(err.Error(), "hunter") || !strings.Contains(err.Error(), "password_") {
			t.Errorf("%+v: got %v", sink, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte("sink = [{type = 'sql', url = 'mysql://a/b'}]\n[a.b]\nc.d = 1"))
	located := regexp.MustCompile(`^a\.toml line [1-9][0-9]*: [^\n]+$`)
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := parse("a.toml", text); err != nil && !located.MatchString(err.Error()) {
			t.Errorf("%q: %v", text, err)
		}
	})
}
