package policy

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// repeatPrefix begins a path that is meant to repeat the end of its upstream's url.
const repeatPrefix = "/./"

// checkBasePath refuses paths that repeat the end of their upstream's url. Such a route would guard nothing, and such
// a lookup or undo would get 404. A stored route skips it, since its effects must still be undone.
func (c *compiler) checkBasePath(up *Upstream, r *config.Route) {
	lines := []config.Text{r.Match}
	for _, request := range r.Requests() {
		lines = append(lines, request.Request)
	}
	for _, line := range lines {
		words := strings.Fields(line.Value)
		if up.Tools != nil || len(words) < 2 || strings.HasPrefix(words[1], repeatPrefix) {
			continue
		}
		written, _, _ := strings.Cut(words[1], "?")
		path, _ := wire.CleanPath(written)
		for n := min(len(path), len(up.base)); n > 0; n-- {
			if slices.EqualFunc(path[:n], up.base[len(up.base)-n:], strings.EqualFold) {
				c.fail(line.Pos, "this path repeats the end of the url of upstream %q; write only what comes below the url, "+
					"or begin the path with %s if the API really has that part twice", up.Name, repeatPrefix)
				break
			}
		}
	}
}
