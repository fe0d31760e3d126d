package sqldb

import (
	"fmt"
	"slices"

	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// widenSamplesView returns the statements that give the views of samples a column for each sampled
// figure of a version. There are none if the version adds no such figure. The script of version 1
// makes the view for tasks, and this makes the one for found ranks.
func widenSamplesView(d schema.Dialect, version int) []string {
	figures := slices.DeleteFunc(schema.SampledFigures(), func(f record.Figure) bool { return f.Since > version })
	if version == 1 || !slices.ContainsFunc(figures, func(f record.Figure) bool { return f.Since == version }) {
		return nil
	}
	if d == schema.MariaDB {
		return []string{historiesOf(false).mariadbView(figures), historiesOf(true).mariadbView(figures)}
	}
	return []string{historiesOf(false).postgresqlView(figures), historiesOf(true).postgresqlView(figures)}
}

// postgresqlView puts the view's options back, because replacing a view resets them. Without
// security_invoker, which the script of roles sets, every user would see all users' samples.
func (t historyTable) postgresqlView(figures []record.Figure) string {
	var columns string
	for _, f := range figures {
		columns += fmt.Sprintf(",\n    (s->>%d)::BIGINT AS %s", f.Slot, f.Key)
	}
	return `DO $$
DECLARE options TEXT := (SELECT array_to_string(reloptions, ',') FROM pg_class WHERE oid = to_regclass('` + t.view + `'));
BEGIN
  CREATE OR REPLACE VIEW ` + t.view + ` AS SELECT ` + t.id + `,
    to_timestamp((s->>0)::BIGINT / 1000.0) AS sampled_at` + columns + `
  FROM ` + t.name + ` h, json_array_elements(h.samples) AS s;
  IF options IS NOT NULL THEN
    EXECUTE 'ALTER VIEW ` + t.view + ` SET (' || options || ')';
  END IF;
END $$`
}

func (t historyTable) mariadbView(figures []record.Figure) string {
	var columns, paths string
	for _, f := range figures {
		columns += ",\n  s." + f.Key
		paths += fmt.Sprintf(",\n  %s BIGINT PATH '$[%d]'", f.Key, f.Slot)
	}
	return `CREATE OR REPLACE SQL SECURITY INVOKER VIEW ` + t.view + ` AS SELECT ` + t.id + `,
  TIMESTAMP '1970-01-01 00:00:00' + INTERVAL s.ms * 1000 MICROSECOND AS sampled_at` + columns + `
FROM ` + t.name + ` h, JSON_TABLE(h.samples, '$[*]' COLUMNS (
  ms BIGINT PATH '$[0]'` + paths + `
)) AS s`
}
