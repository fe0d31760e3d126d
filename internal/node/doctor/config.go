package doctor

import (
	"cmp"
	"context"

	"github.com/acctd/acctd/internal/node/locate"
)

// checkConfig names the configuration file, and the parts of it that this user may not use.
func checkConfig(_ context.Context, locator *locate.Locator) []Result {
	c, _ := locator.Config() // Examine has read it without error.
	results := []Result{{Subject: "config", Detail: cmp.Or(c.Path, "no file; the defaults are in force")}}
	for _, what := range c.Withheld {
		results = append(results, Result{
			Subject: "config",
			Detail:  "passed over: " + what,
			Fix:     "none is needed if that is meant for the daemon alone",
		})
	}
	return results
}
