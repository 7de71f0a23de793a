package policy

import (
	"encoding/json"
	"errors"
	"net/http"
	"sync"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the routes of functions. A function has an upstream of its own, whose routes are made at its first call:
// those in the config that match its name, and then a plain one. Each gets the key, undo and lookup that the program declares.

// functionRoute is a route in the config that matches functions.
type functionRoute struct {
	source  *config.Route
	pattern pattern
}

// derivedRoutes are those that are compiled when they are first needed.
type derivedRoutes struct {
	sync.Mutex
	functions map[wire.Function]*Upstream
	inner     map[string]*Route // by the version of the route that each is made from
	stored    map[string]*Route // by version
}

// IsFunction reports whether the upstream stands for a function.
func (u *Upstream) IsFunction() bool { return u.Service != nil && u.Service.IsFunction }

func (c *compiler) functionUpstream(name string) *Upstream {
	return c.upstream(name, config.Upstream{Protocol: config.Text{Value: config.FunctionProtocol}})
}

// FunctionURL names the queue of a function's undos and lookups.
func FunctionURL(name string) string {
	return newCompiler(nil).functionUpstream(name).URL()
}

// addFunctionRoute checks and lists a route. No call takes the route in this form.
func (p *Policy) addFunctionRoute(c *compiler, r *config.Route) {
	route := c.route(p, c.functionUpstream("-"), r)
	p.Routes, p.functionRoutes = append(p.Routes, route), append(p.functionRoutes, functionRoute{r, route.pattern})
	p.byVersion[route.Version.ID] = route
}

// maxFunctions bounds the declarations whose routes are kept compiled.
const maxFunctions = 4096

// FunctionCandidates is Candidates for a call of a function.
func (p *Policy) FunctionCandidates(f wire.Function, req *wire.Request) ([]*Call, error) {
	p.derived.Lock()
	defer p.derived.Unlock()
	up := p.derived.functions[f]
	if up == nil {
		var err error
		up, err = p.compileFunction(f)
		if err != nil {
			return nil, err
		}
		if len(p.derived.functions) >= maxFunctions {
			clear(p.derived.functions)
		}
		p.derived.functions[f] = up
	}
	return Candidates([]*Upstream{up}, req), nil
}

func (p *Policy) compileFunction(f wire.Function) (*Upstream, error) {
	c := newCompiler(p.env)
	up := c.functionUpstream(f.Name)
	up.Link = p.Link
	var sources []config.Route
	for _, r := range p.functionRoutes {
		if r.pattern.operation.MatchString(f.Name) {
			sources = append(sources, *r.source)
		}
	}
	plain := p.routeForFunctions
	plain.Name.Value, plain.Match.Value = "function:"+f.Name, "function "+f.Name
	plain.ID = plain.Name
	for _, r := range append(sources, plain) {
		if err := declare(&r, f); err != nil {
			return nil, err
		}
		route := c.route(p, up, &r)
		route.isDerived, up.routes = true, append(up.routes, route)
	}
	if len(c.errs) > 0 {
		return nil, problem.New(problem.BadRequest, "Function %s has no usable route: %v", f.Name, errors.Join(c.errs...))
	}
	return up, nil
}

// declare adds what the program has declared to a route.
func declare(r *config.Route, f wire.Function) error {
	text := func(value string) config.Text { return config.Text{Value: value} }
	r.Upstream = text(f.Name)
	r.Mark = config.Named[config.Text]{{Name: text("header." + wire.HeaderEffectOfFunction), Value: text("${effect.id}")}}
	switch mode := KeyMode(r.Key.Mode.Value); {
	case !f.HasKey, mode == Required:
	case len(r.Key.Parts) > 0, mode != "" && mode != Auto:
		return problem.New(problem.BadRequest, "Function %s has a `key` in the program, and another in route %q. Remove one of them.", f.Name, r.Name.Value)
	default:
		r.Key = config.Key{Parts: []config.Text{text(`request.headers["idempotency-key"]`)}}
	}
	if f.HasUndo {
		r.Undo = &config.Undo{Step: config.Step{Request: config.Request{Operation: config.Operation{Tool: text("undo")}}}}
	}
	if f.HasLookup {
		r.Lookup = &config.Lookup{
			Request: config.Request{Operation: config.Operation{Tool: text("lookup")}}, Status: http.StatusOK, Owned: f.Owned,
			Found: text("lookup.status == 200"), Absent: text("lookup.status == 404"),
		}
		if f.Settle >= 0 {
			r.Lookup.Settle = new(config.Duration(f.Settle))
		}
	}
	return nil
}

// functionMessage is the body of a request for an undo or a lookup. The values keep their own bytes, so no number changes.
func (s *Bindings) functionMessage(role string) ([]byte, error) {
	message := map[string]any{"effect": s.Effect.ID, "arguments": json.RawMessage(s.Call.Request.Body)}
	switch answer := s.Response; {
	case role != "undo":
	case answer == nil || answer.Body == nil:
		return nil, errors.New("it needs the function's result, which was larger than limits.response_body")
	case answer.Status == wire.StatusNoResult:
		return nil, errors.New("it needs the function's result, but the function " + wire.FunctionFailureIn(answer))
	case len(answer.Body) > 0:
		message["result"] = json.RawMessage(answer.Body)
	}
	return json.Marshal(message)
}

// ForInnerCall is the route for a call that a function makes, and that needs approval. The function is the effect that
// is deduplicated and undone, so this route only waits for the approval.
func (r *Route) ForInnerCall() (*Route, error) {
	p := r.policy
	p.derived.Lock()
	defer p.derived.Unlock()
	if known := p.derived.inner[r.Version.ID]; known != nil {
		return known, nil
	}
	var version versionSource
	if err := json.Unmarshal(r.Version.Source, &version); err != nil {
		return nil, err
	}
	source := version.Route
	source.Key, source.GeneratedKeys = config.Key{Mode: config.Text{Value: string(None)}}, false
	source.Undo, source.Before, source.Defer, source.Poll, source.Limit, source.Lock = nil, config.Read{}, nil, nil, nil, config.Text{}
	source.Lookup = nil
	c := newCompiler(p.env)
	inner := c.route(p, r.Upstream, source)
	if len(c.errs) > 0 {
		return nil, problem.New(problem.BadRequest, "Route %q cannot hold a call that a function makes: %v", r.Name, errors.Join(c.errs...))
	}
	inner.isDerived, p.derived.inner[r.Version.ID] = true, inner
	return inner, nil
}
