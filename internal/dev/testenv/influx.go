package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// What [StartInfluxDB] and [StartVictoriaMetrics] set up. Only a secure server asks for the password.
const (
	InfluxDatabase = "acct"
	InfluxUser     = "admin"
	InfluxPassword = "s3cret pass/word"
)

// Influx is a real server that takes line protocol.
type Influx struct {
	Server
	URL      string
	Dir      string // holds its data
	CAFile   string // of a secure server
	Victoria bool
	client   *http.Client
}

// Point is one field of one stored point.
type Point struct {
	Tags  map[string]string
	MS    int64
	Value float64
}

// StartInfluxDB starts InfluxDB 1. A secure server has TLS and authentication.
func StartInfluxDB(tb testing.TB, secure bool) *Influx {
	tb.Helper()
	program, address := NeedProgram(tb, "influxd"), FreeAddress(tb)
	s := newInflux(tb, address, secure, "/ping")
	path := filepath.Join(s.Dir, "influxdb.conf")
	writeFile(tb, path, fmt.Appendf(nil, `reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:0"
meta = {dir = "%[1]s/meta"}
data = {dir = "%[1]s/data", wal-dir = "%[1]s/wal", query-log-enabled = false}
monitor = {store-enabled = false}
subscriber = {enabled = false}
[http]
bind-address = %[2]q
log-enabled = false
auth-enabled = %[3]t
https-enabled = %[3]t
https-certificate = "%[1]s/cert.pem"
https-private-key = "%[1]s/key.pem"
`, s.Dir, address, secure))
	s.Command = func() *exec.Cmd { return exec.Command(program, "run", "-config", path) }
	s.Start(tb)
	if secure {
		s.Query(tb, fmt.Sprintf("CREATE USER %s WITH PASSWORD '%s' WITH ALL PRIVILEGES", InfluxUser, InfluxPassword))
	}
	s.Query(tb, "CREATE DATABASE "+InfluxDatabase)
	return s
}

// StartVictoriaMetrics starts VictoriaMetrics. A secure server has TLS and authentication.
func StartVictoriaMetrics(tb testing.TB, secure bool) *Influx {
	tb.Helper()
	program, address := NeedProgram(tb, "victoria-metrics"), FreeAddress(tb)
	s := newInflux(tb, address, secure, "/health")
	s.Victoria = true
	args := []string{"-httpListenAddr=" + address, "-storageDataPath=" + s.Dir + "/data", "-memory.allowedBytes=256MB", "-dedup.minScrapeInterval=1ms"}
	if secure {
		args = append(args, "-tls", "-tlsCertFile="+s.CAFile, "-tlsKeyFile="+s.Dir+"/key.pem",
			"-httpAuth.username="+InfluxUser, "-httpAuth.password="+InfluxPassword)
	}
	s.Command = func() *exec.Cmd { return exec.Command(program, args...) }
	s.Start(tb)
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Logf("what VictoriaMetrics has dropped since its last start:\n%s", s.Losses())
		}
	})
	return s
}

// Losses returns VictoriaMetrics' counters of the points and series that it dropped without an error,
// leaving out those that are 0.
func (s *Influx) Losses() string {
	s.Resume()
	metrics, err := s.post("/metrics", nil)
	if err != nil {
		return err.Error()
	}
	counter := regexp.MustCompile(`(?m)^vm_(missing_|rows_ignored|rows_invalid|deleted_metrics)\S* [1-9].*$`)
	return strings.Join(counter.FindAllString(string(metrics), -1), "\n")
}

func newInflux(tb testing.TB, address string, secure bool, health string) *Influx {
	tb.Helper()
	transport := &http.Transport{DisableKeepAlives: true}
	s := &Influx{URL: "http://" + address, Dir: tb.TempDir(), client: &http.Client{Transport: transport}}
	if secure {
		s.URL, s.CAFile = "https://"+address, filepath.Join(s.Dir, "cert.pem")
		transport.TLSClientConfig = &tls.Config{RootCAs: certify(tb, s.Dir, address)}
	}
	s.Quit = syscall.SIGTERM
	s.Ready = func() bool {
		_, err := s.post(health, nil)
		return err == nil
	}
	return s
}

// certify writes cert.pem and key.pem, which are signed by themselves.
func certify(tb testing.TB, dir, address string) *x509.CertPool {
	tb.Helper()
	host, _, _ := net.SplitHostPort(address)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(tb, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.ParseIP(host)}, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(tb, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	check(tb, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	writeFile(tb, filepath.Join(dir, "cert.pem"), cert)
	writeFile(tb, filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(cert)
	return pool
}

func (s *Influx) post(path string, form url.Values) ([]byte, error) {
	request, err := http.NewRequest(http.MethodGet, s.URL+path, nil)
	if form != nil {
		request, err = http.NewRequest(http.MethodPost, s.URL+path, strings.NewReader(form.Encode()))
	}
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.SetBasicAuth(InfluxUser, InfluxPassword)
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %v: %s: %s", path, form, response.Status, body)
	}
	return body, err
}

// Series is one series in the answer to a query. Its rows hold numbers, text and nulls.
type Series struct {
	Tags    map[string]string
	Columns []string
	Values  [][]any
}

// Query runs one InfluxQL statement on InfluxDB. Times are in milliseconds.
func (s *Influx) Query(tb testing.TB, statement string) []Series {
	tb.Helper()
	body, err := s.post("/query", url.Values{"db": {InfluxDatabase}, "epoch": {"ms"}, "q": {statement}})
	check(tb, err)
	var answer struct {
		Results []struct {
			Series []Series
			Error  string
		}
	}
	check(tb, json.Unmarshal(body, &answer))
	if len(answer.Results) != 1 || answer.Results[0].Error != "" {
		tb.Fatalf("%s: %s", statement, body)
	}
	return answer.Results[0].Series
}

// Points returns all that is stored of one field, each series in the order of time.
// VictoriaMetrics can take a few seconds to show a new series.
func (s *Influx) Points(tb testing.TB, measurement, field string) []Point {
	tb.Helper()
	var points []Point
	if !s.Victoria {
		for _, series := range s.Query(tb, fmt.Sprintf("SELECT %q FROM %q GROUP BY *", field, measurement)) {
			for _, row := range series.Values {
				points = append(points, Point{series.Tags, int64(row[0].(float64)), row[1].(float64)})
			}
		}
		return points
	}
	_, err := s.post("/internal/force_flush", nil)
	check(tb, err)
	body, err := s.post("/api/v1/export", url.Values{"match[]": {measurement + "_" + field}, "end": {fmt.Sprint(time.Now().Add(time.Hour).Unix())}})
	check(tb, err)
	for line := range strings.Lines(string(body)) {
		var series struct {
			Metric     map[string]string
			Values     []float64
			Timestamps []int64
		}
		check(tb, json.Unmarshal([]byte(line), &series))
		for i, ms := range series.Timestamps {
			points = append(points, Point{series.Metric, ms, series.Values[i]})
		}
	}
	return points
}

func writeFile(tb testing.TB, path string, content []byte) {
	tb.Helper()
	check(tb, os.WriteFile(path, content, 0o600))
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
