package schema

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"strconv"

	"github.com/acctd/acctd/record"
)

// FindRuns adds the runs that the query's selectors may mean.
func (s Source) FindRuns(ctx context.Context, q record.Query, runs Runs) error {
	if q.Part != nil {
		runs.AddPart(q)
		if q.Duplicates {
			return nil
		}
		return s.findSubmissions(ctx, runs)
	}
	var prefixes [][]byte
	var ids []any
	for _, job := range Candidates(q.Jobs) {
		ids = append(ids, string(job))
		prefixes = append(prefixes, appendID(nil, string(job)))
		// A sort key begins with the length of its job id, so the members of an array have a prefix for
		// each length of their index.
		for digits := 1; digits <= maxMemberDigits; digits++ {
			stem := append([]byte{byte(len(job) + 1 + digits)}, job...)
			prefixes = append(prefixes, append(slices.Clip(stem), '+'), append(stem, '_'))
		}
	}
	slices.SortFunc(prefixes, bytes.Compare)
	for _, table := range []string{"steps", "tasks"} {
		if err := s.skipScan(ctx, table, prefixes, q.UIDs, runs); err != nil {
			return err
		}
	}
	for some := range slices.Chunk(ids, 500) {
		statement := "SELECT MIN(id),cluster,job,run,uid,origin,MIN(started_at),job_raw FROM steps" +
			" WHERE job_raw IN " + Marks(len(some)) + " AND job_raw<>job GROUP BY cluster,job,run,uid,origin,job_raw"
		heads, err := s.heads(ctx, statement, some...)
		if err != nil {
			return err
		}
		for _, head := range heads {
			head.addTo(runs, q.UIDs)
		}
	}
	if q.Duplicates {
		return nil
	}
	return s.findSubmissions(ctx, runs)
}

// runHead is the first row of a run in a table. Its start stands for that of the run, which spares
// reading a hundred thousand ranks to compare two runs.
type runHead struct {
	sortKey []byte
	record.JobKey
	start record.Time
	raw   string
}

func (h *runHead) addTo(runs Runs, uids []uint32) {
	if len(uids) == 0 || slices.Contains(uids, h.UID) {
		runs.Add(h.JobKey, h.start, h.raw)
	}
}

// skipScan visits the head of each run under the sorted prefixes, and leaps over the rest.
func (s Source) skipScan(ctx context.Context, table string, prefixes [][]byte, uids []uint32, runs Runs) error {
	var from []byte
	var last record.JobKey
	for limit := 1; len(prefixes) > 0; {
		if bytes.Compare(from, prefixes[0]) < 0 {
			from = prefixes[0]
		}
		statement := "SELECT sort_key,cluster,job,run,uid,origin,started_at,job_raw FROM " + table +
			" WHERE sort_key>=? AND sort_key<? ORDER BY sort_key LIMIT " + strconv.Itoa(limit)
		heads, err := s.heads(ctx, statement, from, Past(prefixes[len(prefixes)-1]))
		if err != nil || len(heads) == 0 {
			return err
		}
		limit = min(2*limit, s.PageRows)
		for _, head := range heads {
			for len(prefixes) > 0 && bytes.Compare(head.sortKey, Past(prefixes[0])) > 0 {
				prefixes = prefixes[1:]
			}
			if len(prefixes) == 0 || !bytes.HasPrefix(head.sortKey, prefixes[0]) {
				limit = 1
			} else if head.JobKey != last {
				head.addTo(runs, uids)
			}
			last = head.JobKey
		}
		from = Past(runPrefix(last))
		// A row that was edited by hand may not match its sort key. The scan must still move past it.
		if end := heads[len(heads)-1].sortKey; bytes.Compare(from, end) <= 0 {
			from = slices.Concat(end, []byte{0})
		}
	}
	return nil
}

func (s Source) heads(ctx context.Context, statement string, args ...any) (heads []runHead, err error) {
	err = s.Query(ctx, statement, args, func(rows *sql.Rows) error {
		heads = nil // the query may be repeated
		for rows.Next() {
			var h runHead
			start := &cell{field: &h.start}
			if err := rows.Scan(&h.sortKey, &h.Cluster, &h.Job, &h.Run, &h.UID, &h.Origin, start, &h.raw); err != nil {
				return err
			}
			heads = append(heads, h)
		}
		return nil
	})
	return heads, err
}
