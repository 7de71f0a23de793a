package initconfig

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate/graphql"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

var awsService = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=[^,]*/(sqs|sns|ses|events)/aws4_request`)

// profileByHallmark names the profile whose vendor's SDK has made the call, or whose server has answered it, or gives "".
// A path is no such evidence: many APIs have POST /v1/charges.
func (c *observation) profileByHallmark() string {
	agent, authorization := strings.ToLower(c.Request.Header.Get("User-Agent")), c.Request.Header.Get("Authorization")
	gotAll := func(names ...string) bool {
		return every(names, func(name string) bool { return member(c.got, name) != nil })
	}
	switch {
	case gotAll("login", "starred_repos_count"), gotAll("clone_url", "default_merge_style"), gotAll("original_author_id", "html_url"),
		strings.Contains(textOf(member(c.got, "commit", "url")), "/api/v1/repos/"):
		return "gitea"
	case c.Response != nil && c.Response.Header.Get("X-GitHub-Request-Id") != "":
		return "github"
	case strings.HasPrefix(agent, "stripe/v"):
		return "stripe"
	case strings.HasPrefix(authorization, "Bearer xox"), strings.Contains(agent, "slackclient/"), strings.HasPrefix(agent, "@slack:web-api/"):
		return "slack"
	case awsService.MatchString(authorization):
		return "aws"
	}
	for _, profile := range []string{"twilio", "sendgrid", "resend"} {
		if strings.HasPrefix(agent, profile+"-") || strings.HasPrefix(agent, profile+"/") {
			return profile
		}
	}
	return ""
}

// findProfile gives the profile for the calls of one origin, or nil. Away from the vendor's own hosts, it needs a
// hallmark, and a write that one of the profile's routes matches. described is the profile that a description is for.
func findProfile(calls []*observation, hosts profileHosts, described string) *profileUse {
	origin := calls[0].Origin
	if name := hosts.profileOf(origin.Host()); name != "" {
		var base wire.Path
		if own, err := url.Parse(ownURL(name)); err == nil {
			base, _ = wire.CleanPath(own.Path)
		}
		return useProfile(name, origin, base)
	}
	name := described
	for _, c := range calls {
		if name == "" {
			name = c.profileByHallmark()
		}
	}
	if name == "" {
		return nil
	}
	writes, tried := filter(calls, (*observation).isWrite), map[string]bool{}
	for length := range 3 { // a stand-in may be served below a path
		for _, c := range writes {
			if length > len(c.path) || length > 0 && (c.isSecret[length-1] || looksLikeValue(c.path[length-1]) && !isVersionAt(c.path, length-1)) {
				continue
			}
			if base := c.path[:length]; !tried[base.String()] && c.carried.protocol == "" {
				tried[base.String()] = true
				if use := useProfile(name, origin, base); use != nil && slices.ContainsFunc(writes, func(c *observation) bool { return routeFor(use.policy, c) != nil }) {
					return use
				}
			}
		}
	}
	return nil
}

// routeFor gives the route that would take a call, or nil.
func routeFor(p *policy.Policy, c *observation) *policy.Route {
	upstreams := p.UpstreamsAt(c.Origin, c.Request.Path())
	request := c.Request
	candidates := policy.Candidates(upstreams, request)
	if policy.ServiceAmong(upstreams, candidates) != nil {
		request = c.asOperation()
		if request == nil {
			return nil
		}
		candidates = policy.Candidates(upstreams, request)
	}
	if len(candidates) == 0 {
		return nil
	}
	chosen, _ := policy.Choose(candidates, wire.Position{}) // a call that would be refused has no route
	if chosen == nil || chosen.IsGraphQLQuery() && request == c.Request {
		return nil
	}
	return chosen.Route
}

var operationMethods = map[string]string{wire.GraphQL: wire.MethodMutation, wire.JSONRPC: wire.MethodJSONRPC, wire.MCP: wire.MethodTool}

// asOperation gives the call's first operation in the form that routes match, or nil.
func (c *observation) asOperation() *wire.Request {
	method := operationMethods[c.carried.protocol]
	if method == "" || len(c.carried.operations) == 0 {
		return nil
	} else if c.carried.protocol == wire.GraphQL { // a profile's `when` reads the arguments
		return graphql.Protocol{Endpoint: c.Request.Path(), Limits: bodyLimits}.Read(c.Request, func() error { return nil }).Calls[0].Request()
	}
	return &wire.Request{Method: method, Target: wire.OperationTarget(c.Request.Path(), c.carried.operations[0], "")}
}
