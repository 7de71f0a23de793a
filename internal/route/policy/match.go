package policy

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/common/types/ref"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// pattern is a route's `match`. The method * is every method but the reads.
type pattern struct {
	method   string
	segments []segment
	// operation is set for a service, in place of the segments.
	operation *regexp.Regexp
}

// segment is fixed text, or a parameter between a fixed prefix and suffix, as in {id}.json.
type segment struct {
	prefix, param, suffix string
	rest                  bool
}

var paramPattern = regexp.MustCompile(`^([^{}]*)\{([A-Za-z_][A-Za-z0-9_-]*)(\.\.\.)?\}([^{}]*)$`)

func (c *compiler) pattern(up *Upstream, t config.Text) pattern {
	if up.Service != nil {
		return c.operationPattern(up, t)
	} else if protocol := protocolMatchedBy(t.Value); protocol != "" {
		c.fail(t.Pos, "to match a %s, set `protocol: %s` on upstream %q", strings.ToLower(dialects[protocol].method), protocol, up.Name)
		return pattern{}
	}
	method, target, ok := c.splitLine(t)
	if !ok {
		return pattern{}
	}
	p, seen := pattern{method: method}, map[string]bool{}
	if strings.ContainsAny(target, "?# ") {
		c.fail(t.Pos, "match takes one path with no query; test the query with `when`")
	}
	path, _ := wire.CleanPath(target)
	for i, text := range path {
		m := paramPattern.FindStringSubmatch(text)
		switch {
		case m == nil && (strings.ContainsAny(text, "{}*") || strings.HasPrefix(text, ":")):
			c.fail(t.Pos, "%q would match only itself; write {name} for one segment, and {name...} for the rest", text)
		case m == nil:
			p.segments = append(p.segments, segment{prefix: text})
		case m[3] != "" && (i < len(path)-1 || m[1]+m[4] != ""):
			c.fail(t.Pos, "{%s...} must be the whole last segment", m[2])
		case seen[m[2]] || strings.HasSuffix(m[1], "$"):
			c.fail(t.Pos, "%q: write each parameter once, as {name}", text)
		default:
			seen[m[2]] = true
			p.segments = append(p.segments, segment{prefix: m[1], param: m[2], suffix: m[4], rest: m[3] != ""})
		}
	}
	return p
}

func (p pattern) takes(method string) bool {
	return wire.SameName(p.method, method) || p.method == "*" && !wire.IsRead(method)
}

func (p pattern) match(method string, path wire.Path) (params map[string]string, ok bool) {
	if !p.takes(method) {
		return nil, false
	}
	for i, s := range p.segments {
		var value string
		switch {
		case s.rest:
			value, path = strings.Join(path[i:], "/"), path[:i]
		case i >= len(path), s.param == "" && path[i] != s.prefix:
			return nil, false
		case s.param == "":
			continue
		default:
			value = path[i]
			if len(value) <= len(s.prefix)+len(s.suffix) || !strings.HasPrefix(value, s.prefix) || !strings.HasSuffix(value, s.suffix) {
				return nil, false
			}
			value = value[len(s.prefix) : len(value)-len(s.suffix)]
		}
		if params == nil {
			params = map[string]string{}
		}
		params[s.param] = value
	}
	return params, len(path) <= len(p.segments)
}

// hideParams returns shown with scrub.Hidden for the chosen parameters. shown has as many segments as path, and may be path.
func (p pattern) hideParams(path, shown wire.Path, chosen func(parameter string) bool) wire.Path {
	for i, s := range p.segments[:min(len(p.segments), len(path))] {
		if s.param == "" || !chosen(s.param) {
			continue
		}
		shown = slices.Clone(shown)
		shown[i] = s.prefix + scrub.Hidden + s.suffix
		for later := i + 1; s.rest && later < len(shown); later++ {
			shown[later] = scrub.Hidden
		}
	}
	return shown
}

// Call is a request that a route matched.
type Call struct {
	Route   *Route
	Request *wire.Request
	wire.Position
	// Path lies below the upstream's URL.
	Path wire.Path
	// Carrier is set by the front. It is empty for a stored request.
	Carrier Carrier

	// These are computed when they are first needed.
	likeness        *likeness.Profile
	sorted          *headers.Classified
	shownPath       string
	nothingToIgnore *bool

	params  map[string]string
	body    payload.Body
	bodyErr error
	parsed  ref.Val
	// ambiguity, if not nil, receives a description when an expression reads a value that servers disagree on.
	ambiguity *string
}

// Candidates returns a Call for each route whose `match` fits the request's method and path, in the order to try them.
// It needs no body, so a request with no candidate can pass through unread.
func Candidates(upstreams []*Upstream, req *wire.Request) []*Call {
	var calls, unmatched []*Call
	for _, u := range upstreams {
		if len(u.routes) == 0 {
			continue
		}
		paths := u.pathsBelow(req.Path())
		for _, r := range u.routes {
			switch call := r.match(req, paths); {
			case call == nil:
			case r.unmatched:
				unmatched = append(unmatched, call)
			default:
				calls = append(calls, call)
			}
		}
	}
	return append(calls, unmatched...)
}

func (r *Route) match(req *wire.Request, paths []wire.Path) *Call {
	if r.pattern.operation != nil {
		return r.matchOperation(req)
	}
	for _, path := range paths {
		if params, ok := r.pattern.match(req.Method, path); ok {
			return &Call{Route: r, Request: req, Path: path, params: params}
		}
	}
	return nil
}

// Choose returns the first candidate whose `when` is true or cannot be evaluated, or nil. If it cannot be evaluated and
// a later candidate is stricter, Choose refuses the call. The request must have its body by now.
func Choose(candidates []*Call, at wire.Position) (*Call, error) {
	first := candidates[0]
	first.readBody()
	if errors.Is(first.bodyErr, payload.ErrTooLarge) {
		return nil, problem.New(problem.TooLarge, "The request's body is larger than %s once it is decompressed. Send less, or raise limits.request_body.",
			first.Route.policy.Limits.RequestBody)
	}
	var chosen *Call
	var cause error
	previous, ambiguity := first, new(string)
	for _, c := range candidates {
		c.Position, c.body, c.bodyErr, c.parsed = at, first.body, first.bodyErr, previous.parsed
		previous, c.ambiguity = c, ambiguity
		holds, err := c.evalGuard(c.Route.when)
		switch {
		case !failpoint.On("guard-a-call-whose-when-is-false") && err == nil && !holds:
			continue
		case chosen == nil:
			chosen, cause = c, err
		case !chosen.Route.covers(&c.Route.Guards), chosen.Route.resendsMoreThan(c.Route):
			return nil, problem.New(problem.RequirementFailed, "Nothing was sent. The call may belong to the stricter route %q, but the `when` of the earlier route %q cannot be checked: %v. Correct the call, or that `when`.",
				c.Route.Name, chosen.Route.Name, cause)
		}
		if err == nil {
			break
		}
	}
	return chosen, nil
}

func (r *Route) resendsMoreThan(other *Route) bool {
	return r.KeyMode == None && other.KeyMode != None || r.RetryUnknown && !other.RetryUnknown
}

func (c *Call) readBody() {
	c.body, c.bodyErr = payload.Of(c.Request.Header, c.Request.Body, int64(c.Route.policy.Limits.RequestBody))
}

// DecompressedSize is the size of the body once decompressed, or zero if it was not compressed.
func (c *Call) DecompressedSize() int {
	if payload.Encodings(c.Request.Header) == nil {
		return 0
	}
	return len(c.body.Content)
}

// MemoryInUse is about what the call holds of its body: as it came, decompressed, and parsed.
func (c *Call) MemoryInUse() int64 {
	size := int64(len(c.Request.Body) + c.DecompressedSize())
	if c.parsed != nil {
		size += int64(len(c.body.Content)) + payload.ValuesCost(c.body.Content, 0)
	}
	return size
}

// CallFromStored is the reverse of Redacted. It puts these credentials, which may be another call's, into a stored
// request.
func (r *Route) CallFromStored(stored *wire.Request, credentials Credentials, run, step string) (*Call, error) {
	req := new(*stored)
	if err := credentials.addTo(req); err != nil {
		return nil, err
	}
	req.Header = slices.DeleteFunc(slices.Clone(req.Header), func(f wire.Field) bool {
		_, given := wire.Header(credentials).Lookup(location{inHeader, f.Name}.String())
		return f.Value == scrub.Hidden && !given
	})
	call := r.match(req, r.Upstream.pathsBelow(req.Path()))
	if call == nil { // the route has changed since, so its parameters have no values
		call = &Call{Route: r, Request: req}
	}
	call.Run, call.Step = run, step
	call.readBody()
	if stored.Body == nil {
		call.bodyErr = errors.New("the request's body was not kept, because a credential could not be removed from it")
	}
	return call, nil
}

// BusinessKey is the values of the expressions in the route's `key`.
func (c *Call) BusinessKey() ([]string, error) { return c.identities(c.Route.keyParts) }
