// Package policy compiles a config's routes, and answers questions about calls: which route, what key, what an answer
// means, what request undoes it. It does I/O only through its Environment.
package policy

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"cel.dev/cel-go/cel"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Policy is a compiled config. It never changes, and is safe to share.
type Policy struct {
	Limits config.Limits
	Runs   config.Runs
	// TTL is the default `ttl`, for which a closed run is remembered at least.
	TTL time.Duration
	// Observe is true under `mode: observe`.
	Observe bool
	Routes  []*Route
	// Link is how to reach a server that is not an upstream.
	Link *wire.Link
	// NotifyURL is nil if notifications are off.
	NotifyURL *url.URL
	Access    Access

	environment Environment
	env         *cel.Env
	upstreams   []*Upstream // the longest base path first
	declared    []*Upstream // the same, without the endpoints that `graphql` adds
	byName      map[string]*Upstream
	routes      map[string]*Route
	byVersion   map[string]*Route

	functionRoutes    []functionRoute
	routeForFunctions config.Route
	derived           *derivedRoutes
}

// Current is the policy in force, which a reload replaces.
type Current = atomic.Pointer[Policy]

// AsCurrent makes a Current that holds p.
func (p *Policy) AsCurrent() *Current {
	current := new(Current)
	current.Store(p)
	return current
}

// Compile checks every expression and template. The error lists each mistake with its position.
func Compile(cfg *config.Config, environment Environment) (*Policy, error) {
	env, err := newEnv(environment)
	if err != nil {
		return nil, err
	}
	p := &Policy{
		Limits: cfg.Limits, Runs: cfg.Runs, TTL: cfg.Defaults.TTL.Std(), Observe: cfg.Mode.Value == "observe",
		environment: environment, env: env, byName: map[string]*Upstream{}, routes: map[string]*Route{}, byVersion: map[string]*Route{},
	}
	c := newCompiler(env)
	p.routeForFunctions, p.derived = cfg.RouteForFunctions(), &derivedRoutes{functions: map[wire.Function]*Upstream{}, inner: map[string]*Route{}, stored: map[string]*Route{}}
	p.Access = c.access(p, cfg.Access)
	p.Link = &wire.Link{Proxy: c.proxyURL(p, cfg.Proxy, nil)}
	for _, named := range cfg.Upstreams {
		u := *named.Value
		switch text, ok := c.constant(p, u.URL); {
		case !ok:
			u.URL.Value = "https://invalid" // the cause is reported; go on to find other mistakes
		case !u.URL.IsZero():
			u.URL.Value = cmp.Or(text, "empty") // a url that comes out empty must not mean a stdio server
		}
		up := c.upstream(named.Name.Value, u)
		c.link(p, up, &u)
		c.translation(p, up)
		p.upstreams, p.byName[up.Name] = append(p.upstreams, up), up
	}
	slices.SortStableFunc(p.upstreams, closestFirst)
	p.declared = slices.Clone(p.upstreams)
	for _, up := range p.declared {
		c.oauth2(p, up)
	}
	for _, r := range cfg.Routes {
		if r.IsFunction() {
			p.addFunctionRoute(c, r)
		} else {
			c.checkBasePath(p.add(c, r).Upstream, r)
		}
	}
	for _, u := range cfg.Upstreams {
		if up := p.byName[u.Name.Value]; u.Value.Unmatched.Value == "guard" {
			p.addUnmatched(c, cfg.Defaults, up, ":unmatched")
			if up.graphQL != nil {
				p.addUnmatched(c, cfg.Defaults, up.graphQL, ":unmatched-mutation")
			}
		}
	}
	for _, up := range p.declared {
		c.checkUpstream(up)
	}
	slices.SortStableFunc(p.upstreams, closestFirst)
	if text, ok := c.constant(p, cfg.Notify.URL); ok && !cfg.Notify.URL.IsZero() {
		p.NotifyURL, err = parseHTTPURL(text)
		if err != nil {
			c.fail(cfg.Notify.URL.Pos, "notify.url must begin with http:// or https:// and a host")
		}
	}
	if len(c.errs) > 0 {
		return nil, errors.Join(c.errs...)
	}
	return p, nil
}

func closestFirst(a, b *Upstream) int { return cmp.Compare(len(b.base), len(a.base)) }

// addUnmatched adds the route of `unmatched: guard`, which is made of the defaults.
func (p *Policy) addUnmatched(c *compiler, r config.Route, up *Upstream, suffix string) {
	r.Name = config.Text{Value: up.Name + suffix, Pos: up.source.Unmatched.Pos}
	r.ID, r.Upstream, r.Match, r.When = r.Name, config.Text{Value: up.Name}, config.Text{Value: "* /{path...}", Pos: r.Name.Pos}, config.Text{}
	if up.Service != nil {
		r.Match.Value = strings.ToLower(up.OperationMethod()) + " *"
	}
	p.add(c, &r).unmatched = true
}

func (p *Policy) add(c *compiler, r *config.Route) *Route {
	up := p.Upstream(r.Upstream.Value)
	if !up.source.GraphQL.IsZero() && protocolMatchedBy(r.Match.Value) == wire.GraphQL {
		up = c.graphQLOf(p, up)
	}
	route := c.route(p, up, r)
	if p.routes[route.ID] != nil {
		c.fail(r.ID.Pos, "the route id %q is already used", route.ID)
	}
	p.routes[route.ID], p.byVersion[route.Version.ID] = route, route
	p.Routes, up.routes = append(p.Routes, route), append(up.routes, route)
	return route
}

// constant renders a template that sees only env and file().
func (c *compiler) constant(p *Policy, t config.Text) (string, bool) {
	before := c.failures
	tmpl := c.template(t, nil)
	if c.failures > before {
		return "", false
	}
	text, err := tmpl.render(&Bindings{policy: p}, nil)
	if err != nil {
		c.fail(t.Pos, "%w", err)
	}
	return text, err == nil
}

// Route is the route with this id, or nil. It is nil for the routes of functions, which depend on what a program declares.
func (p *Policy) Route(id string) *Route { return p.routes[id] }

// RouteID gives the id of the route with this name. A function that has no route in the config is named function:NAME.
func (p *Policy) RouteID(name string) (id string, found bool) {
	for _, r := range p.Routes {
		if r.Name == name {
			return r.ID, true
		}
	}
	for _, r := range p.functionRoutes {
		if r.source.Name.Value == name || r.source.ID.Value == name {
			return r.source.ID.Value, true
		}
	}
	return name, strings.HasPrefix(name, "function:")
}

func (p *Policy) Upstreams() []*Upstream { return p.declared }

// Upstream is the upstream of this name, or nil.
func (p *Policy) Upstream(name string) *Upstream { return p.byName[name] }

// UpstreamsAt lists the upstreams under whose URL a proxied request lies, the closest first.
func (p *Policy) UpstreamsAt(origin wire.Origin, rawPath string) []*Upstream {
	var found []*Upstream
	for _, u := range p.upstreams {
		if u.Origin == origin && len(u.pathsBelow(rawPath)) > 0 {
			found = append(found, u)
		}
	}
	return found
}

// ResolveByName appends rest to the URL of the named upstream. It returns that upstream, and then any upstream nested
// under its URL, so that the outer upstream's name cannot bypass the inner one's routes.
func (p *Policy) ResolveByName(name, rest string) (upstreams []*Upstream, target string, err error) {
	up := p.Upstream(name)
	if up == nil {
		return nil, "", problem.New(problem.NoUpstream, "The path does not begin with an upstream's name. Call /<upstream name>/<path>, with a name from the config.") // it may begin with a secret
	}
	path, _, _ := strings.Cut(rest, "?")
	if wire.EscapesRoot(path) {
		return nil, "", problem.New(problem.BadRequest, "The path leads outside the url of upstream %q. Remove the .. segments.", name)
	}
	upstreams = []*Upstream{up}
	for _, inner := range p.UpstreamsAt(up.Origin, up.BasePath+path) {
		if len(inner.BasePath) > len(up.BasePath) {
			upstreams = append(upstreams, inner)
		}
	}
	return upstreams, "/" + strings.TrimPrefix(up.BasePath+rest, "/"), nil
}
