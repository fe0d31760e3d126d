package cluster

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/acctd/acctd/internal/analysis/nodes"
	"github.com/acctd/acctd/internal/base/hostlist"
	"github.com/acctd/acctd/internal/base/schema"
	"github.com/acctd/acctd/record"
)

// nodeColumns are those that a heartbeat replaces as they are.
const nodeColumns = "heartbeat_ms,version,peak,tasks,backlog,losses,last_loss_ms,problem,stopped"

// Heartbeat is what a daemon says of itself.
type Heartbeat struct {
	nodes.Node
	Stopping    bool
	HasCaughtUp bool // the database has all that has ended on the node
}

// Beat writes one heartbeat, with the server's time.
func (d *Database) Beat(ctx context.Context, h *Heartbeat) error {
	if d.handle.Version < tablesSince {
		return errOldSchema
	}
	offered, conflict := "excluded.$", " ON CONFLICT (cluster,node) DO UPDATE SET "
	if d.handle.Dialect == schema.MariaDB {
		offered, conflict = "VALUES($)", " ON DUPLICATE KEY UPDATE "
	}
	columns, values := "contact_ms,"+nodeColumns, d.nowMS()+strings.Repeat(",?", strings.Count(nodeColumns, ",")+1)
	if h.HasCaughtUp {
		columns, values = columns+",caught_up_ms", values+","+d.nowMS()
	}
	var sets []string
	for column := range strings.SplitSeq(columns, ",") {
		sets = append(sets, column+"="+strings.Replace(offered, "$", column, 1))
	}
	err := d.exec(ctx, "INSERT INTO nodes (cluster,node,"+columns+") VALUES (?,?,"+values+")"+conflict+strings.Join(sets, ","),
		h.Cluster, h.Node.Node, h.HeartbeatMS, h.Version, string(h.Peak), h.Tasks, h.Backlog, h.Losses, h.LastLoss.UnixMilli(),
		h.Problem, h.Stopping)
	return err
}

// Nodes implements [Source].
func (d *Database) Nodes(ctx context.Context, r nodes.Request) (all []nodes.Node, _ error) {
	if d.handle.Version < tablesSince {
		return nil, errOldSchema
	}
	where, args := "1=1", []any(nil)
	if len(r.Names) > 0 {
		where, args = in("node", r.Names)
	}
	statement := "SELECT cluster,node," + d.nowMS() + ",contact_ms,caught_up_ms," + nodeColumns + " FROM nodes WHERE " + where
	err := d.each(ctx, statement, args, func(rows *sql.Rows) error {
		var n nodes.Node
		var now, contact, caughtUp, lastLoss record.Int
		var stopped bool
		err := rows.Scan(&n.Cluster, &n.Node, &now, &contact, &caughtUp,
			&n.HeartbeatMS, &n.Version, (*string)(&n.Peak), &n.Tasks, &n.Backlog, &n.Losses, &lastLoss, &n.Problem, &stopped)
		n.LastContact, n.CaughtUp, n.LastLoss = record.AtUnixMilli(contact), record.AtUnixMilli(caughtUp), record.AtUnixMilli(lastLoss)
		n.Judge(stopped, record.AtUnixMilli(now).Time())
		all = append(all, n)
		return err
	})
	slices.SortFunc(all, func(a, b nodes.Node) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), hostlist.CompareNatural(a.Node, b.Node))
	})
	if err != nil || !r.WithPaces {
		return all, err
	}
	return all, nodes.AddPaces(all, d.jobs(ctx, record.Query{Since: record.At(time.Now().Add(-nodes.PaceSpan))}, true))
}
