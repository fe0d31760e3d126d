package config

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/prometheus/procfs"

	"github.com/acctd/acctd/record"
	"github.com/acctd/acctd/sinks"
	"github.com/acctd/acctd/sinks/influx"
)

const influxExampleURL = "http://influx:8086"

func checkInflux(s *Sink, u *url.URL) error {
	hasToken := s.TokenFile != "" || s.TokenEnv != ""
	hasPassword := s.PasswordFile != "" || s.PasswordEnv != ""
	hasUser := s.Username != "" || u.User != nil
	switch {
	case u.Hostname() == "":
		return errors.New("url: write a URL such as " + influxExampleURL)
	case u.RawQuery != "" || u.Fragment != "":
		return errors.New("url: give the server's address alone; " +
			"the database and the credentials have keys of their own")
	case s.Database == "" && s.Bucket == "":
		return errors.New("database: give database for InfluxDB 1, or bucket for InfluxDB 2 and 3; " +
			"VictoriaMetrics takes either")
	case s.Database != "" && s.Bucket != "":
		return errors.New("bucket: give database for InfluxDB 1 or bucket for InfluxDB 2 and 3, not both")
	case s.Database != "" && s.Org != "":
		return errors.New("org: this key goes with bucket, not with database")
	case s.Bucket != "" && s.RetentionPolicy != "":
		return errors.New("retention_policy: this key goes with database, not with bucket")
	case hasToken && (hasPassword || hasUser):
		return errors.New("username: give a token or a user and password, not both")
	case hasPassword && !hasUser:
		return errors.New("username: a password needs a username")
	case s.CAFile != "" && u.Scheme != "https":
		return errors.New("ca_file: a certificate authority needs a url that starts with https://")
	}
	if err := chooseOrDefault(&s.Schema, "acctd", "slurm"); err != nil {
		return fmt.Errorf("schema: %w", err)
	}
	if err := chooseOrDefault(&s.Points, "task", "step", "both"); err != nil {
		return fmt.Errorf("points: %w", err)
	}
	if influx.Schema(s.Schema) == influx.Slurm && s.Points != "task" {
		return errors.New("points: Slurm's plugin has points for tasks only; " +
			`add a second sink with schema "acctd" for steps`)
	}
	return nil
}

func influxIdentity(s Sink) []string {
	return []string{s.Database, s.RetentionPolicy, s.Org, s.Bucket, s.Schema, s.Points}
}

func influxTakes(s Sink) sinks.Content {
	if influx.Schema(s.Schema) == influx.Slurm {
		return sinks.Deltas
	}
	return sinks.Samples
}

func openInflux(s Sink, secrets Secrets) (sinks.Sink, error) {
	options := influx.Options{
		URL: s.URL, Database: s.Database, RetentionPolicy: s.RetentionPolicy, Org: s.Org, Bucket: s.Bucket,
		Token: secrets["token"], Username: s.Username, Password: secrets["password"], Gzip: *s.Gzip,
		Schema: influx.Schema(s.Schema), Points: influx.Points(s.Points),
	}
	if s.CAFile != "" {
		certificates, err := readText(s.CAFile, maxFileBytes)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		options.CA = certificates
	}
	if options.Schema == influx.Slurm {
		options.CPUMHz = cpuMHz()
	}
	return influx.New(options)
}

// cpuMHz returns the clock rate of the first CPU, if the kernel reports one.
func cpuMHz() record.Int {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return record.Int{}
	}
	cpus, err := proc.CPUInfo()
	if err != nil || len(cpus) == 0 || cpus[0].CPUMHz <= 0 {
		return record.Int{}
	}
	return record.Known(int64(cpus[0].CPUMHz))
}
