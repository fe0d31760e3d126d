package schema

import "github.com/acctd/acctd/record"

// Expired returns the condition for the finished records that ended before an instant. One whose
// end is unknown goes by its start.
func (d Dialect) Expired(before record.Time) (where string, args []any) {
	where = "(ended_at<? OR ended_at IS NULL AND started_at<?) AND state<>'RUNNING'"
	return where, []any{d.Time(before), d.Time(before)}
}
