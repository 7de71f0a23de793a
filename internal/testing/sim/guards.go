package sim

import (
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

const (
	approvalTimeout = 2 * time.Second
	runLimit        = 2
	// exemptAmount needs no approval, so it can overtake a request that waits under the same key.
	exemptAmount = 102
	readRoute    = "price"
)

// guards are those of one route. The checks go by these, and not by what the sidecar made of them.
type guards struct{ approval, byDefault, deferred, limit, lock bool }

// mixes are given to the routes in turn. Each routeSet starts at another one, so every route meets every mix.
var mixes = []guards{
	{approval: true},
	{deferred: true},
	{lock: true},
	{approval: true, byDefault: true, limit: true},
	{deferred: true, lock: true},
	{limit: true},
	{approval: true, lock: true},
	{approval: true, deferred: true, limit: true},
}

func (g guards) yaml() (lines string) {
	if g.approval {
		onTimeout := map[bool]string{true: "approve", false: "deny"}[g.byDefault]
		lines += fmt.Sprintf("    approval: {when: request.body.amount != %d, timeout: %s, on_timeout: %s}\n", exemptAmount, approvalTimeout, onTimeout)
	}
	if g.deferred && g.lock {
		lines += "    defer: true\n"
	} else if g.deferred {
		lines += "    defer: {attempts: 3}\n"
	}
	if g.limit {
		lines += fmt.Sprintf("    limit: %d\n", runLimit)
	}
	if g.lock {
		lines += "    lock: ${request.body.account}\n"
	}
	return lines
}

// routeSet is the routes with one choice of guards.
type routeSet struct {
	routes []string
	guards map[string]guards
	// versions are the config and its edits. Each is compiled when a seed first needs it.
	versions []func() (*policy.Policy, error)
}

var routeName = regexp.MustCompile(`  - name: (\w+)\n`)

// newRouteSet gives no route a guard if there are no mixes.
func newRouteSet(mixes []guards, first int) *routeSet {
	d := &routeSet{guards: map[string]guards{}}
	content := routeName.ReplaceAllStringFunc(routesFile, func(line string) string {
		name := routeName.FindStringSubmatch(line)[1]
		if name == readRoute {
			return line
		}
		d.routes = append(d.routes, name)
		if len(mixes) > 0 {
			d.guards[name] = mixes[(first+len(d.routes))%len(mixes)]
		}
		return line + d.guards[name].yaml()
	})
	d.versions = editsOf(content, func(route string) bool { return d.guards[route].limit })
	return d
}

func compiled(content string) func() (*policy.Policy, error) {
	return sync.OnceValues(func() (*policy.Policy, error) {
		cfg, err := config.Parse("sidecar.yaml", []byte(content))
		if err != nil {
			return nil, err
		}
		return policy.Compile(cfg, policy.Environment{})
	})
}
