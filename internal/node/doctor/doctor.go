// Package doctor says how well a node can measure and deliver, and what would improve that.
//
// [Examine] runs the checks of acctd doctor. [DescribeStatus] puts a daemon's status in the same form.
// To add a check, write a function of the type check and list it in Examine.
package doctor

import (
	"context"
	"iter"

	"github.com/acctd/acctd/internal/node/locate"
)

// Result is what one check has found out about one subject.
type Result struct {
	Subject string
	Detail  string
	Fix     string // what would improve it, if anything
	Broken  bool   // it does not work at all, as opposed to working less well than it could
}

// check examines one part of the node. It returns nothing if the node does not use that part.
type check func(context.Context, *locate.Locator) []Result

// Examine runs every check. It yields each result as soon as it is known, because a check of a server
// can take seconds. The error is that of a configuration that cannot be read.
func Examine(ctx context.Context, locator *locate.Locator) (iter.Seq[Result], error) {
	if _, err := locator.Config(); err != nil {
		return nil, err
	}
	return func(yield func(Result) bool) {
		for _, run := range []check{checkHost, checkDevices, checkDaemon, checkConfig, checkSinks, checkSlurm} {
			for _, result := range run(ctx, locator) {
				if !yield(result) {
					return
				}
			}
		}
	}, nil
}
