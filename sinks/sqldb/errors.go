package sqldb

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/acctd/acctd/sinks"
)

// fault is a kind of answer from a server.
type fault int

const (
	otherFault fault = iota
	badLogin
	noDatabase
	noTable
	denied
	tablesInUse
	badData
)

func classify(err error) fault {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch code := e.Code; {
		case strings.HasPrefix(code, "28"):
			return badLogin
		case code == "3D000":
			return noDatabase
		case code == "42P01":
			return noTable
		case code == "42501":
			return denied
		case code == "55P03":
			return tablesInUse
		case postgreSQLBlamesContent(e):
			return badData
		}
	}
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		switch e.Number {
		case 1045, 1130, 1698:
			return badLogin
		case 1049:
			return noDatabase
		case 1146:
			return noTable
		case 1044, 1142, 1143:
			return denied
		case 1205:
			return tablesInUse
		}
		if mariaDBBlamesContent(e) {
			return badData
		}
	}
	if errors.Is(err, mysql.ErrPktTooLarge) || errors.Is(err, errBadTime) {
		return badData
	}
	return otherFault
}

// postgreSQLBlamesContent reports whether the server refuses a value of a row. The class "data exception"
// as a whole will not do, since it also has faults of the database, such as a sequence that is used up.
func postgreSQLBlamesContent(e *pgconn.PgError) bool {
	if strings.Contains(e.Where, "PL/pgSQL") { // A site's trigger failed, perhaps on a table of its own.
		return false
	}
	switch e.Code {
	case "22001", "22003", "22007", "22008": // text too long, number out of range, bad time, time out of range
		return true
	case "22021", "22P05": // text that the database's encoding cannot hold
		return true
	case "23514", "54000": // failed check, value too large for an index
		// A missing partition is reported as a failed check that has no name. The admin can mend that.
		return e.ConstraintName != ""
	}
	return false
}

// mariaDBBlamesContent reports whether the server refuses a value of a row, or its size.
func mariaDBBlamesContent(e *mysql.MySQLError) bool {
	switch e.Number {
	case 1264, 1292, 1366, 1406: // number out of range, bad time, bad text, text too long
		return true
	case 1118, 1153, 4025: // row too large, packet too large, failed check
		return true
	}
	return strings.Contains(e.Message, "'max_allowed_packet'")
}

// explained is an error whose text is safe to show. A driver's own error may quote the password, so
// it is never wrapped.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }

// explain returns one line that says what failed and what to do, without the password.
func (s *server) explain(err error) error {
	if err == nil {
		return nil
	}
	if _, done := errors.AsType[explained](err); done {
		return err
	}
	var cause error
	shown, format := err, "%v"
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		shown = e
	}
	netErr, isNet := errors.AsType[*net.OpError](err)
	_, isDNS := errors.AsType[*net.DNSError](err)
	_, isTLS := errors.AsType[*tls.CertificateVerificationError](err)
	switch kind := classify(err); {
	case kind == badLogin:
		format = "the server refuses the credentials (%v); " +
			"check the user, the password, and that this host may connect"
	case kind == noDatabase:
		format = "the database does not exist (%v); create it, or correct the URL"
	case kind == denied:
		format = "the user lacks a privilege (%v); make or upgrade the tables with 'acctd migrate' as the " +
			"database's owner, run the script for the roles again, and grant the user its role"
	case kind == tablesInUse:
		format = "another session keeps the tables locked (%v); end it, or try again later"
	case errors.Is(err, context.Canceled):
		cause = context.Canceled
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		shown, cause = context.DeadlineExceeded, context.DeadlineExceeded
		format = "no answer in time (%v); check the address, the network and the server's load"
	case isTLS:
		format = "the server's certificate is not trusted (%v); name its authority in the URL"
	case isDNS, isNet && netErr.Op == "dial":
		if isNet {
			shown = netErr
		}
		format = "cannot reach the server (%v); check the address, and that the server runs"
	}
	text := shown.Error()
	for _, secret := range []string{s.password, s.url.Query().Get("sslpassword")} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return explained{s.String() + ": " + fmt.Sprintf(format, strings.Join(strings.Fields(text), " ")), cause}
}

// explainWrite also marks what the rows themselves caused.
func (s *server) explainWrite(err error) error {
	if classify(err) == badData {
		return explained{s.explain(err).Error(), sinks.ErrRejected}
	}
	return s.explain(err)
}
