package config

import (
	"errors"
	"fmt"
	"os"
	"time"
)

// Database holds the keys by which a daemon uses the cluster's database, other than through a sink.
type Database struct {
	DatabaseURLFile string   `toml:"database_url_file"` // of a login that reads all records
	QueryTimeLimit  Duration `toml:"query_time_limit"`
	Heartbeat       Duration `toml:"heartbeat"`

	UpkeepURLFile string   `toml:"upkeep_url_file"` // of the owner's login
	KeepRecords   Duration `toml:"keep_records"`    // 0 for good
	KeepHistories Duration `toml:"keep_histories"`  // likewise
}

func databaseDefaults() Database {
	return Database{QueryTimeLimit: Duration{time.Minute}, Heartbeat: Duration{5 * time.Minute}}
}

func (d *Database) check(dir string) error {
	d.DatabaseURLFile, d.UpkeepURLFile = absolute(dir, d.DatabaseURLFile), absolute(dir, d.UpkeepURLFile)
	const day = 24 * time.Hour
	switch {
	case d.QueryTimeLimit.Duration < time.Second:
		return errors.New("query_time_limit: must be at least 1s")
	case d.Heartbeat.Duration < time.Second:
		return errors.New("heartbeat: must be at least 1s")
	case d.KeepRecords.Duration != 0 && d.KeepRecords.Duration < day: // "12m" is not twelve months
		return errors.New(`keep_records: must be at least "1d", or 0 to keep them for good`)
	case d.KeepHistories.Duration != 0 && d.KeepHistories.Duration < day:
		return errors.New(`keep_histories: must be at least "1d", or 0 to keep them as long as their records`)
	case d.UpkeepURLFile == "" && d.KeepRecords.Duration+d.KeepHistories.Duration > 0:
		return errors.New("upkeep_url_file: keep_records and keep_histories need it")
	}
	return nil
}

// DatabaseURL reads the URL by which the daemon answers for the cluster.
func (d *Database) DatabaseURL() (string, error) { return readURL("database_url", d.DatabaseURLFile) }

// UpkeepURL reads the URL by which the daemon prunes.
func (d *Database) UpkeepURL() (string, error) { return readURL("upkeep_url", d.UpkeepURLFile) }

// CheckURLs returns an error if a file that is named cannot be used.
func (d *Database) CheckURLs() error {
	_, readerErr := d.DatabaseURL()
	_, upkeepErr := d.UpkeepURL()
	return errors.Join(readerErr, upkeepErr)
}

// readURL refuses a file that others can read, since its login opens every user's records.
func readURL(name, path string) (string, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o077 != 0 {
		return "", fmt.Errorf("%s_file: others may read %s; run chmod 600 on it", name, path)
	}
	return secretSource{name: name, path: path}.read()
}
