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
		// A missing partition is reported as a failed check that has no name. The admin can mend that.
		case strings.HasPrefix(code, "22"), (code == "23514" || code == "54000") && e.ConstraintName != "":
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
		case 1118, 1153, 1366, 4025: // row too large, packet too large, bad text, failed check
			return badData
		}
		if string(e.SQLState[:2]) == "22" || strings.Contains(e.Message, "'max_allowed_packet'") {
			return badData
		}
	}
	if errors.Is(err, mysql.ErrPktTooLarge) || errors.Is(err, errBadTime) {
		return badData
	}
	return otherFault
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
			"database's owner, and grant the user its role"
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
