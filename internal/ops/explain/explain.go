// Package explain says what the sidecar would do with a request, and neither sends nor writes. The real engine
// decides, on a running sidecar's ledger or on an empty one.
package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Passed is the decision for a request that matches no route.
const Passed = "passed"

// Report never holds a credential. It quotes no path or query either, since a token can be part of one.
type Report struct {
	// Agent is set if the config has agents.
	Agent string `json:"agent,omitempty"`
	// Decision is Passed, or the Sidecar-Outcome that the call would get if its send succeeded.
	Decision string       `json:"decision"`
	Code     problem.Code `json:"code,omitempty"`
	Effect   string       `json:"effect,omitempty"`
	Reason   string       `json:"reason"`
	// Why and Differences are set on a possible duplicate, as they are in that refusal.
	Why         string                   `json:"why,omitempty"`
	Differences []fingerprint.Difference `json:"differences,omitempty"`
	// Observing is true if the decision would only be reported, and the call sent.
	Observing bool `json:"observing"`
	// Ledger is false if no ledger was read, so that the call was treated as new.
	Ledger bool `json:"ledger"`

	Upstream string `json:"upstream,omitempty"`
	Route    *Route `json:"route,omitempty"`
	Run      string `json:"run,omitempty"`
	Step     string `json:"step,omitempty"`
	Scope    string `json:"scope,omitempty"`
	Attempt  string `json:"attempt,omitempty"`
	Key      *Key   `json:"key,omitempty"`
}

// Route is the route that matches, as `sidecar check` describes it.
type Route struct {
	Name      string `json:"name"`
	Match     string `json:"match"`
	Key       string `json:"key"`
	IfUnknown string `json:"if_unknown"`
	Undo      string `json:"undo"`
	Guards    string `json:"guards"`
}

// explain fails only if the request is not valid HTTP. A refusal is part of the report.
func explain(engine *dedupe.Engine, request Request, servers func(string) []string) (Report, error) {
	header, body, err := request.parse()
	if err != nil {
		return Report{}, err
	}
	p := engine.Policy()
	r := Report{Observing: p.Observe, Ledger: true}
	r.Agent, err = request.agentIn(p, engine.KnownAgents())
	if err != nil {
		return Report{}, err
	}
	message, upstreams, err := locate(p, request, header, body)
	if err == nil {
		err = r.decide(engine, upstreams, message, header, servers)
	}
	if err != nil {
		r.setDecision(dedupe.ExplainRefusal(err))
	}
	return r, nil
}

func (r *Report) setDecision(x dedupe.Explanation) {
	r.Decision, r.Effect, r.Reason = string(x.Outcome), x.Effect, x.Reason
	if x.Problem != nil {
		r.Code, r.Why, r.Differences = x.Problem.Code, x.Problem.Why, x.Problem.Differences
	}
}

func (r *Report) decide(engine *dedupe.Engine, upstreams []*policy.Upstream, message *wire.Request, header wire.Header, servers func(string) []string) error {
	var tool *mcp.Message
	up := policy.ServiceAmong(upstreams, policy.Candidates(upstreams, message))
	carrier := policy.Carrier{Request: message, Header: header, Agent: r.Agent, Upstreams: upstreams, ToolCallIn: mcp.ToolCallIn}
	if up != nil {
		carrier.Protocol = up.Protocol()
	}
	if up != nil && up.Translation != nil {
		var err error
		message, err = translatedCallIn(up, message)
		if err != nil {
			return err
		} else if message == nil {
			return r.pass([]*policy.Upstream{{Name: up.Name}}, "", "It is a read or a stream, or none of its calls has a route")
		}
		upstreams = []*policy.Upstream{up}
	} else if up != nil && !wire.SameName(message.Method, wire.MethodTool) {
		found, err := toolCallIn(message)
		if err != nil {
			return err
		} else if found == nil {
			return r.pass([]*policy.Upstream{{Name: up.Name}}, message.Method, "It is not a tool call")
		}
		header, err = found.WithPosition(header)
		if err != nil {
			return err
		}
		tool, upstreams, message = found, []*policy.Upstream{up}, found.Request(message)
	}
	candidates := policy.Candidates(upstreams, message)
	at, err := dedupe.PositionOf(header, "")
	if tool != nil || wire.SameName(message.Method, wire.MethodTool) {
		at, err = dedupe.PositionOfToolCall(header, "", mcp.ClientOf(header))
	}
	if err == nil {
		at.Agent = r.Agent
		at.Run, err = engine.StoredRun(r.Agent, at.Run)
	}
	retired := engine.ChooseRetired(engine.RetiredCandidates(upstreams, message), at)
	if len(candidates) == 0 && retired == nil {
		if err := engine.CheckOtherProtocols(carrier); err != nil {
			return err
		}
		err := r.pass(upstreams, message.Method, "No route matches it")
		r.Reason += nearMisses(engine.Policy(), upstreams)
		return err
	}
	if err != nil {
		return err
	}
	if limit := engine.Policy().Limits.RequestBody; int64(len(message.Body)) > int64(limit) {
		return problem.New(problem.TooLarge, "The request's body is larger than %s. Send less, or raise limits.request_body.", limit)
	}
	var call *policy.Call
	if len(candidates) > 0 {
		call, err = policy.Choose(candidates, at)
	}
	if err != nil {
		return err
	}
	call = cmp.Or(call, retired)
	if call == nil {
		if err := engine.CheckOtherProtocols(carrier); err != nil {
			return err
		}
		var names []string
		for _, c := range candidates {
			names = append(names, c.Route.Name)
		}
		return r.pass(upstreams, message.Method, "`when` is false on every route that matches it ("+strings.Join(names, ", ")+")")
	}
	if call.Route.Upstream.Service == nil && call.IsGraphQLQuery() {
		return r.pass([]*policy.Upstream{{Name: call.Route.Upstream.Name}}, "", "It is a GraphQL query")
	}
	route, s := call.Route, call.Route.Summary
	if tool != nil {
		call.Request.Header, err = tool.WithKey(call.Request.Header, route.KeyHeader)
		if err != nil {
			return err
		}
	}
	var serverNote string
	if tools := route.Upstream.Service; tools != nil && tools.Stdio {
		serverNote = selectServer(call, servers(tools.Name))
	}
	r.Upstream, r.Run, r.Step, r.Scope = route.Upstream.Name, at.Run, at.Step, at.Scope
	if _, named := header.Lookup(wire.HeaderAttempt); named { // a tool call's own attempt is random, and tells nothing
		r.Attempt = at.Attempt
	}
	r.Route = &Route{Name: route.Name, Match: s.Match, Key: s.Key, IfUnknown: s.IfUnknown, Undo: s.Undo, Guards: s.Guards}
	call.Carrier = carrier
	x := engine.Explain(call)
	r.setDecision(x)
	for _, c := range call.Credentials() { // an expression's error hides only the long ones by itself
		for word := range strings.FieldsSeq(c.Value) {
			if len(word) >= 4 {
				r.Reason = strings.ReplaceAll(r.Reason, word, scrub.Hidden)
			}
		}
	}
	if x.KeyKind != "" {
		r.Key = keyOf(call, lifecycle.KeyKind(x.KeyKind))
		r.Reason += serverNote
	}
	return nil
}

// selectServer addresses the call to the newest attached server. It returns a note unless exactly one is attached.
func selectServer(call *policy.Call, attached []string) (note string) {
	if len(attached) == 0 {
		return " No stdio server is attached, so the call was not compared with effects that belong to a server."
	}
	server := attached[len(attached)-1]
	call.Request.Header = call.Request.Header.With(wire.HeaderServer, server)
	if len(attached) > 1 {
		return " Several servers are attached, and this is the decision for a call to " + server + "."
	}
	return ""
}

func (r *Report) pass(upstreams []*policy.Upstream, method, why string) error {
	if len(upstreams) == 0 {
		why = "It is not under any upstream's url"
	}
	for _, u := range upstreams {
		r.Upstream = cmp.Or(r.Upstream, u.Name)
		if u.Deny && !wire.IsRead(method) {
			return problem.New(problem.NoRoute, "%s, and upstream %q has `unmatched: deny`. Add a route for it.", why, u.Name)
		}
	}
	r.Decision, r.Reason = Passed, why+", so it passes through, and so does every retry."
	return nil
}

// nearMisses lists the routes or the upstreams that the request could have been meant for.
func nearMisses(p *policy.Policy, upstreams []*policy.Upstream) string {
	const maxListed = 8
	lead, list := " Below the upstream's url, its routes match: ", []string(nil)
	for _, route := range p.Routes {
		if slices.Contains(upstreams, route.Upstream) && !slices.Contains(list, route.Summary.Match) {
			list = append(list, route.Summary.Match)
		}
	}
	if len(upstreams) == 0 {
		lead = " Scheme, host name, port and path must all match. The upstreams are at: "
		for _, u := range p.Upstreams() {
			list = append(list, u.Origin.Scheme()+"://"+u.Origin.Address)
		}
	}
	if len(list) > maxListed {
		list = append(list[:maxListed], "others")
	} else if list == nil {
		return ""
	}
	return lead + strings.Join(list, ", ") + "."
}
