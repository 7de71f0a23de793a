package explain

import (
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

type Request struct {
	Method string `json:"method"`
	// URL is the upstream's own, or /<upstream name>/<path>.
	URL     string     `json:"url"`
	Headers [][]string `json:"headers,omitempty"`
	Body    string     `json:"body,omitempty"`
	Base64  bool       `json:"base64,omitempty"`
	// Agent is the name in `access` of whoever would make the call.
	Agent string `json:"agent,omitempty"`
}

// agentIn fails for a name that neither the config nor the ledger knows, whose calls would all look new.
func (r Request) agentIn(p *policy.Policy, known []string) (string, error) {
	names := slices.Compact(slices.Sorted(maps.Values(p.Access.Agents)))
	switch {
	case slices.Contains(known, r.Agent):
		return r.Agent, nil
	case len(names) == 0 && r.Agent != "":
		return "", problem.New(problem.BadRequest, "The config has no `access.agents`. Leave the agent out.")
	case len(names) == 0, slices.Contains(names, r.Agent), r.Agent == policy.DefaultAgent:
		return r.Agent, nil
	case r.Agent == "" && len(names) == 1:
		return names[0], nil
	}
	return "", problem.New(problem.BadRequest, "Each agent has its own runs and keys. Name one with --agent: %s.", strings.Join(names, ", "))
}

// parse quotes nothing in its errors, since what is malformed may be a credential.
func (r Request) parse() (header wire.Header, body []byte, err error) {
	if !httpguts.ValidHeaderFieldName(r.Method) {
		return nil, nil, problem.New(problem.BadRequest, "The method must be one word, such as POST.")
	}
	if !strings.HasPrefix(r.URL, "/") && !strings.Contains(r.URL, "://") || strings.ContainsFunc(r.URL, func(c rune) bool { return c <= ' ' }) {
		return nil, nil, problem.New(problem.BadRequest, "The URL must begin with http://, https:// or /<upstream name>, and have no space in it.")
	}
	for i, pair := range r.Headers {
		if len(pair) != 2 || !httpguts.ValidHeaderFieldName(pair[0]) || !httpguts.ValidHeaderFieldValue(pair[1]) {
			return nil, nil, problem.New(problem.BadRequest, "Header %d must have a name with no space, and a value on one line.", i+1)
		}
		header = append(header, wire.Field{Name: pair[0], Value: strings.Trim(pair[1], " \t")})
	}
	if !r.Base64 {
		return header, []byte(r.Body), nil
	}
	body, err = base64.StdEncoding.DecodeString(r.Body)
	if err != nil {
		return nil, nil, problem.New(problem.BadRequest, "The body is not base64.")
	}
	return header, body, nil
}

// locate returns the request as its upstream would get it, and the upstreams whose URL is a prefix of its own.
func locate(p *policy.Policy, r Request, header wire.Header, body []byte) (*wire.Request, []*policy.Upstream, error) {
	target, _, _ := strings.Cut(r.URL, "#") // no client sends a fragment
	checked := func(origin wire.Origin, host, target string, upstreams []*policy.Upstream) (*wire.Request, []*policy.Upstream, error) {
		m := &wire.Request{Method: r.Method, Target: "/" + strings.TrimPrefix(target, "/"), Header: header.Forwardable().With("Host", host), Body: body}
		if policy.ServiceAmong(upstreams, policy.Candidates(upstreams, m)) != nil {
			return m, upstreams, nil
		}
		return m, upstreams, p.CheckSpelling(policy.Addressed{Origin: origin, Request: m, Upstreams: upstreams, Candidates: policy.Candidates(upstreams, m)})
	}
	if !strings.HasPrefix(target, "/") {
		scheme, authority, rest := wire.SplitURL(target)
		origin, err := wire.ParseOrigin(scheme, authority)
		if err != nil {
			return nil, nil, problem.New(problem.BadRequest, "The request's target cannot be proxied: %v.", err)
		}
		path, _, _ := strings.Cut(rest, "?")
		origin, host, upstreams := p.ResolveByURL(origin, authority, path)
		return checked(origin, host, rest, upstreams)
	}

	name, rest := wire.CutSegment(target[1:])
	upstreams, target, err := p.ResolveByName(wire.Unescape(name), rest)
	if err != nil {
		return nil, nil, err
	}
	return checked(upstreams[0].Origin, upstreams[0].Host, target, upstreams)
}

// toolCallIn gives nil for a request to an MCP server that calls no tool.
func toolCallIn(message *wire.Request) (*mcp.Message, error) {
	if wire.IsRead(message.Method) || message.Method == http.MethodDelete {
		return nil, nil
	}
	messages, batch, fault := mcp.Parse(message.Body)
	switch {
	case fault != nil:
		return nil, problem.New(problem.BadRequest, "%v To explain a tool call by its arguments alone, write TOOL /<upstream name>/<tool>.", fault)
	case batch:
		return nil, problem.New(problem.BadRequest, "A batch with a guarded call in it is refused. Explain each message by itself.")
	case messages[0].Tool == "":
		return nil, nil
	}
	return messages[0], nil
}

// translatedCallIn takes a request in its protocol, or in the engine's form with the operation's name as its path.
// It gives nil for a request that passes whole.
func translatedCallIn(up *policy.Upstream, message *wire.Request) (*wire.Request, error) {
	if method := strings.ToUpper(message.Method); method == up.OperationMethod() {
		name := wire.Unescape(strings.TrimPrefix(strings.TrimPrefix(message.Path(), up.BasePath), "/"))
		arguments := message.Body
		if len(arguments) == 0 {
			arguments = []byte("{}")
		}
		if up.Protocol() != wire.GRPC {
			return translate.RequestOf(message, method, up.BasePath, name, arguments), nil
		}
		// The message goes through its encoding, which leaves it as a client's would be.
		encoded, err := up.Translation.Encode(translate.RequestOf(message, method, up.BasePath, name, arguments), 0)
		if err != nil {
			return nil, translate.Malformed("%v", err)
		}
		message = encoded.Request
	}
	m := up.Translation.Read(message, func() error { return nil })
	if m.Err != nil || m.IsStream || len(m.Calls) == 0 {
		return nil, m.Err
	} else if m.Unguardable == "" {
		return m.Calls[0].Request(), translate.Load(m.Calls[0])
	}
	for _, call := range m.Calls {
		if up.Deny || len(policy.Candidates([]*policy.Upstream{up}, call.Request())) > 0 {
			return nil, m.UnguardableProblem(call.Request())
		}
	}
	return nil, nil
}
