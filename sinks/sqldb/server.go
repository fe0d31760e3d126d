// Package sqldb is the cluster's accounting database, on PostgreSQL or MariaDB: a sink that nodes
// write to, and a reader across all nodes. docs/reference/database.md describes the tables.
//
// All of it is supported for use by other programs: [NewSink] to write, [Open] to read, and [Migrate].
package sqldb

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/acctd/acctd/internal/base/schema"
)

const connectTimeout = 10 * time.Second

// server is where a database is, and how to log in.
type server struct {
	dialect  schema.Dialect
	url      *url.URL
	password string
}

// parse never quotes the URL, in which a typing error can put the password anywhere.
func parse(address, password string) (*server, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Opaque != "" {
		return nil, errors.New("the database's URL is malformed; " +
			"write one such as postgres://acctd@db/acct, and percent-encode a password")
	}
	s := &server{url: u}
	switch u.Scheme {
	case "postgres", "postgresql":
		s.dialect = schema.PostgreSQL
	case "mysql", "mariadb":
		s.dialect = schema.MariaDB
	default:
		return nil, errors.New("the database's URL must begin with postgres:// or mysql://")
	}
	// A password with a bare "/", "#" or "?" ends the host early, and puts the "@" in a later part.
	atInQuery := u.Path == "" && strings.Contains(u.RawQuery, "@")
	if strings.Contains(u.EscapedPath(), "@") || u.Fragment != "" || atInQuery {
		return nil, errors.New("a password in the database's URL must be percent-encoded")
	}
	inURL, _ := u.User.Password()
	s.password = cmp.Or(password, inURL, u.Query().Get("password"))
	if s.dialect == schema.MariaDB && s.database() == "" {
		return nil, errors.New("the URL names no database; write one such as mysql://acctd@db/acct")
	}
	return s, nil
}

func (s *server) database() string { return strings.Trim(s.url.Path, "/") }

// String returns the URL without the parts that can hold a secret.
func (s *server) String() string { return s.url.Scheme + "://" + s.url.Host + s.url.EscapedPath() }

// open returns a handle that connects when it is first used. It reads password and certificate
// files afresh, so that a sink picks up new ones.
func (s *server) open() (*sql.DB, error) {
	if s.dialect == schema.MariaDB {
		return s.openMariaDB()
	}
	config, err := s.postgreSQLConfig()
	if err != nil {
		return nil, err
	}
	return stdlib.OpenDB(*config), nil
}

func (s *server) postgreSQLConfig() (*pgx.ConnConfig, error) {
	// The driver quotes the URL in its errors, so it is given one without the password.
	bare, query := *s.url, s.url.Query()
	if bare.User != nil {
		bare.User = url.User(bare.User.Username())
	}
	query.Del("password")
	// By default the driver prepares statements under names. Behind a pooler in transaction mode, the next
	// transaction may get a connection that lacks the statement, or on which another node has taken the name.
	if !query.Has("default_query_exec_mode") {
		query.Set("default_query_exec_mode", "cache_describe")
	}
	bare.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	config, err := pgx.ParseConfig(bare.String())
	if err != nil {
		return nil, err
	}
	config.Password = cmp.Or(s.password, config.Password)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "acctd")
	config.RuntimeParams["client_encoding"] = "UTF8"
	return config, nil
}

func (s *server) openMariaDB() (*sql.DB, error) {
	c := mysql.NewConfig()
	c.User = cmp.Or(s.url.User.Username(), os.Getenv("USER"))
	c.Passwd = cmp.Or(s.password, os.Getenv("MYSQL_PWD"))
	c.Net = "tcp"
	c.Addr = net.JoinHostPort(cmp.Or(s.url.Hostname(), "localhost"), cmp.Or(s.url.Port(), "3306"))
	c.DBName = s.database()
	c.Timeout = connectTimeout
	c.Logger = &mysql.NopLogger{}
	c.TLSConfig = "preferred"
	c.ParseTime = true
	c.InterpolateParams = true
	c.MaxAllowedPacket = 0 // asks the server for its limit, since it hangs up on a larger packet
	c.Params = map[string]string{
		"sql_mode":          "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'", // else a long value is cut in silence
		"net_write_timeout": "86400",                                      // a listing may wait in a pager for a day
		"autocommit":        "1",
	}
	for key, values := range s.url.Query() {
		switch value := values[0]; key {
		case "password":
		case "socket":
			c.Net, c.Addr = "unix", value
		case "tls":
			c.TLSConfig = value
		case "ssl-ca":
			pem, err := os.ReadFile(value)
			if err != nil {
				return nil, err
			}
			c.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
			if !c.TLS.RootCAs.AppendCertsFromPEM(pem) {
				return nil, fmt.Errorf("%s holds no certificate in PEM form", value)
			}
		default:
			return nil, fmt.Errorf("the URL has the unknown setting %.40q; MariaDB's are tls, ssl-ca and socket", key)
		}
	}
	connector, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}
