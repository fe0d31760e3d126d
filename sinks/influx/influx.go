// Package influx writes samples to InfluxDB 1, 2 and 3 and to VictoriaMetrics, in line protocol.
//
// All of it is supported for use by other programs. Give [New]'s sink to a [sinks.Delivery].
package influx

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/influxdata/influxdb-client-go/v2/api"
	apihttp "github.com/influxdata/influxdb-client-go/v2/api/http"
	"github.com/influxdata/influxdb-client-go/v2/api/write"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
)

// Schema is a layout of measurements, tags and fields.
type Schema string

// The schemas.
const (
	Acctd Schema = "acctd" // one line for each sample; the default
	Slurm Schema = "slurm" // the lines of Slurm's acct_gather_profile/influxdb plugin
)

// Points says whose samples are written in the schema [Acctd].
type Points string

// The choices of points.
const (
	TaskPoints Points = "task" // a series for each task, and for each rank found inside one; the default
	StepPoints Points = "step" // a series for each step and node
	BothPoints Points = "both"
)

// Options says where and what to write. Give either Database or Bucket.
type Options struct {
	URL string // such as https://influx:8086

	Database, RetentionPolicy string // for the /write endpoint of InfluxDB 1
	Org, Bucket               string // for /api/v2/write

	Token              string
	Username, Password string
	CA                 []byte // PEM certificates to trust instead of the system's
	Gzip               bool

	Schema Schema
	Points Points
	// CPUMHz is the value of CPUFrequency in the schema [Slurm], which is left out if it is unknown.
	CPUMHz record.Int
}

// Sink is a [sinks.Sink] for one database or bucket.
type Sink struct {
	options Options
	server  *server
	writer  api.WriteAPIBlocking // the asynchronous API drops points in an outage
	lines   []byte               // reused between writes
}

// New returns a sink. It does not contact the server.
func New(options Options) (*Sink, error) {
	base, err := url.Parse(options.URL)
	if err != nil || base.Host == "" {
		return nil, errors.New("the URL must be one such as http://influx:8086")
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	authorization := options.authorization(base.User)
	base.User = nil
	server, err := newServer(options)
	if err != nil {
		return nil, err
	}
	service := apihttp.NewService(strings.TrimRight(base.String(), "/")+"/", authorization,
		apihttp.DefaultOptions().SetHTTPDoer(server).SetApplicationName("acctd"))
	// Milliseconds are what a sample has, and InfluxDB 1.6 would misread "us".
	writeOptions := write.DefaultOptions().SetPrecision(time.Millisecond)
	return &Sink{
		options: options,
		server:  server,
		writer:  api.NewWriteAPIBlocking(options.Org, options.Bucket, service, writeOptions),
	}, nil
}

func (o Options) check() error {
	switch {
	case (o.Database == "") == (o.Bucket == ""):
		return errors.New("give either a database or a bucket")
	case !slices.Contains([]Schema{"", Acctd, Slurm}, o.Schema):
		return fmt.Errorf("the schema %.40q is not acctd or slurm", o.Schema)
	case !slices.Contains([]Points{"", TaskPoints, StepPoints, BothPoints}, o.Points):
		return fmt.Errorf("the points %.40q are not task, step or both", o.Points)
	}
	return nil
}

// authorization returns the value of the Authorization header. The options win over the URL.
func (o Options) authorization(inURL *url.Userinfo) string {
	if o.Token != "" {
		return "Token " + o.Token
	}
	if o.Username == "" {
		o.Username = inURL.Username()
	}
	if o.Password == "" {
		o.Password, _ = inURL.Password()
	}
	if o.Username == "" && o.Password == "" {
		return ""
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(o.Username+":"+o.Password))
}

// Takes implements [sinks.Sink].
func (s *Sink) Takes() sinks.Content {
	if s.options.Schema == Slurm {
		return sinks.Deltas
	}
	return sinks.Samples
}

// Write implements [sinks.Sink]. The same samples always give the same points.
func (s *Sink) Write(ctx context.Context, batch sinks.Batch) error {
	s.lines = s.lines[:0]
	written := 0
	for _, samples := range [...][]sinks.Sample{batch.Samples, batch.RankSamples} {
		for i := range samples {
			before := len(s.lines)
			s.lines = s.options.appendSample(s.lines, &samples[i])
			if len(s.lines) > before {
				written++
			}
		}
	}
	if written == 0 {
		return nil
	}
	err := s.writer.WriteRecord(ctx, string(s.lines))
	refused, is := errors.AsType[*refusal](err)
	if !is {
		return err
	}
	// A rejection has the batch offered in halves. If one sample is still too large, the limit is at fault.
	if refused.blamesSize() && written > 1 {
		return fmt.Errorf("%w: %w", sinks.ErrRejected, err)
	}
	if !refused.blamesContent() {
		return err
	}
	if dropped := refused.dropped(); dropped > 0 {
		lines := bytes.Count(s.lines, []byte("\n"))
		return sinks.PartialError{Refused: min((dropped*written+lines-1)/lines, written), Cause: err}
	}
	return fmt.Errorf("%w: %w", sinks.ErrRejected, err)
}

// Check implements [sinks.Sink] by a write without points, which needs no right but that to write.
func (s *Sink) Check(ctx context.Context) error {
	err := s.writer.WriteRecord(ctx, "")
	if refused, is := errors.AsType[*refusal](err); is && refused.wantsPoints() {
		return nil
	}
	return err
}

// Rest implements [sinks.Sink].
func (s *Sink) Rest() {
	s.server.client.CloseIdleConnections()
	s.lines, s.server.compressor = nil, nil
}
