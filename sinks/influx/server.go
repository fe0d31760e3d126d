package influx

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"
)

// server stands between the client library and the network. It reaches the endpoint of InfluxDB 1,
// which the library does not speak, and turns every answer but success into a [refusal].
type server struct {
	client      *http.Client
	legacyQuery string // for /write; empty for /api/v2/write
	gzip        bool
	compressor  *gzip.Writer // large, so it is kept between writes
}

func newServer(options Options) (*server, error) {
	transport := &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		// VictoriaMetrics hangs up after a minute, and a write that meets the hang-up fails.
		IdleConnTimeout: 45 * time.Second,
	}
	if options.CA != nil {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(options.CA) {
			return nil, errors.New("ca_file holds no certificate in PEM format")
		}
	}
	s := &server{gzip: options.Gzip, client: &http.Client{
		Transport: transport,
		// A redirected POST becomes a GET, whose success would pass for delivery.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if options.Database != "" {
		query := url.Values{"db": {options.Database}, "precision": {"ms"}}
		if options.RetentionPolicy != "" {
			query.Set("rp", options.RetentionPolicy)
		}
		s.legacyQuery = query.Encode()
	}
	return s, nil
}

// Do implements the library's Doer.
func (s *server) Do(request *http.Request) (*http.Response, error) {
	if s.legacyQuery != "" {
		request.URL.Path = strings.TrimSuffix(request.URL.Path, "api/v2/write") + "write"
		request.URL.RawPath, request.URL.RawQuery = "", s.legacyQuery
	}
	request.Header.Set("Content-Type", "text/plain; charset=utf-8")
	if s.gzip {
		if err := s.compress(request); err != nil {
			return nil, err
		}
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, explain(err, request.URL.Scheme)
	}
	if response.StatusCode/100 == 2 && !isPage(response) {
		return response, nil
	}
	defer response.Body.Close()
	return nil, newRefusal(response, s.legacyQuery != "")
}

// compress replaces the library's gzip, which makes a new compressor for each write and streams the
// body, so that an early answer such as 401 shows as a broken pipe.
func (s *server) compress(request *http.Request) error {
	if s.compressor == nil {
		s.compressor, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for a bad level
	}
	var body bytes.Buffer
	s.compressor.Reset(&body)
	_, err := io.Copy(s.compressor, request.Body)
	err = errors.Join(err, s.compressor.Close())
	request.Body, request.GetBody, request.ContentLength = io.NopCloser(&body), nil, int64(body.Len())
	request.Header.Set("Content-Encoding", "gzip")
	return err
}

// isPage reports whether the answer is a web page, as a login portal or another service would give.
func isPage(response *http.Response) bool {
	return response.StatusCode != http.StatusNoContent &&
		strings.HasPrefix(response.Header.Get("Content-Type"), "text/html")
}

// explain adds what to do about a request that got no answer, and drops the long URL.
func explain(err error, scheme string) error {
	if request, is := errors.AsType[*url.Error](err); is {
		err = request.Err
	}
	if _, is := errors.AsType[x509.UnknownAuthorityError](err); is {
		return fmt.Errorf("%w; name the server's certificate authority in ca_file", err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%w; start the url with http://", err)
	}
	if network, is := errors.AsType[*net.OpError](err); is && network.Op == "dial" {
		return fmt.Errorf("%w; check the address, and that the server runs", err)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		if scheme == "http" {
			return fmt.Errorf("the server hung up: %w; if it speaks TLS, start the url with https://", err)
		}
		return fmt.Errorf("the server hung up: %w", err)
	}
	return err
}
