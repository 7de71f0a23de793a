package initconfig

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file drafts the routes for GraphQL, JSON-RPC, MCP and gRPC.

// endpoint is a path at which calls have names.
type endpoint struct {
	protocol string
	// path ends before any id or secret. The sidecar also takes calls below an endpoint.
	path  wire.Path
	calls []*observation
}

// splitByEndpoint takes the calls of one origin. plain are those that HTTP routes must guard.
func splitByEndpoint(calls []*observation) (endpoints []*endpoint, plain []*observation) {
	for _, c := range calls {
		if c.carried.protocol == "" || c.reason == telemetry {
			plain = append(plain, c)
			continue
		}
		at := c.endpointPath()
		i := slices.IndexFunc(endpoints, func(e *endpoint) bool {
			return slices.Equal(e.path, at) && (e.protocol == wire.GRPC) == (c.carried.protocol == wire.GRPC)
		})
		if i < 0 {
			i, endpoints = len(endpoints), append(endpoints, &endpoint{protocol: c.carried.protocol, path: at})
		}
		if c.carried.protocol == wire.MCP { // a ping before the session looks like any JSON-RPC call
			endpoints[i].protocol = wire.MCP
		}
		endpoints[i].calls = append(endpoints[i].calls, c)
	}
	endpoints = slices.DeleteFunc(endpoints, func(e *endpoint) bool {
		isPlain := e.needsPlainRoute() || !slices.ContainsFunc(e.calls, (*observation).isWrite)
		if isPlain {
			plain = append(plain, e.calls...)
		}
		return isPlain
	})
	slices.SortFunc(plain, func(a, b *observation) int { return a.order - b.order })
	return endpoints, plain
}

func (c *observation) endpointPath() wire.Path {
	if c.carried.protocol == wire.GRPC {
		return nil
	}
	for i, text := range c.path {
		if c.isSecret[i] || len(text) >= scrub.TokenLength && looksLikeValue(text) {
			return c.path[:i]
		}
	}
	return c.path
}

// needsPlainRoute is true of GraphQL that the protocol would refuse, such as a batch. Queries pass on a plain route too.
func (e *endpoint) needsPlainRoute() bool {
	return e.protocol == wire.GraphQL && slices.ContainsFunc(e.calls, func(c *observation) bool {
		asksForText := member(c.sent, "extensions", "persistedQuery") != nil // the sidecar has the client send it
		return c.isWrite() && (c.carried.isUnguardable || c.carried.isUnreadable && !asksForText)
	})
}

// draftOperationRoutes adds a route for each mutation, method or tool that was called.
func (l *learner) draftOperationRoutes(u *seenUpstream, e *endpoint) {
	keyword := map[string]string{wire.GraphQL: "mutation", wire.JSONRPC: "method", wire.MCP: "tool", wire.GRPC: "rpc"}[e.protocol]
	byName, inProfile := map[string]*route{}, map[string]bool{}
	u.readOnlyTools = e.readOnlyTools()
	for _, c := range e.calls {
		for _, name := range c.carried.operations {
			reason := c.carried.reasonByName(name)
			switch {
			case c.carried.protocol != e.protocol, u.readOnlyTools[name]:
				continue
			case u.profile != nil && routeFor(u.profile.policy, c) != nil:
				inProfile[name] = true
				continue
			case reason != "" && reason != likeARead, name == "" || strings.ContainsAny(name, "*$") || len(strings.Fields(name)) != 1 || l.secrets.hasSecret(name):
				u.hasPOSTReads = u.hasPOSTReads || reason != ""
				continue
			case byName[name] == nil:
				byName[name] = &route{Operation: &openapi.Operation{ID: name[strings.LastIndex(name, "/")+1:]}, match: keyword + " " + name}
				u.routes = append(u.routes, byName[name])
			}
			switch r := byName[name]; {
			case reason != "":
				r.disabledReason, u.hasPOSTReads = likeAReadReason, true
			case c.carried.isUnguardable:
				r.disabledReason, u.hasPOSTReads = "the program sent it in a batch, which the sidecar would refuse; send it by itself", true
			}
		}
	}
	u.inProfile += len(inProfile)
	if e.protocol == wire.GraphQL && len(byName)+len(inProfile) == 0 && slices.ContainsFunc(e.calls, (*observation).isWrite) {
		u.routes = append(u.routes, &route{Operation: &openapi.Operation{ID: "mutation"}, match: "mutation *"})
	}
}

// readOnlyTools has the tools that an MCP server's list marks so.
func (e *endpoint) readOnlyTools() map[string]bool {
	readOnly := map[string]bool{}
	for _, c := range e.calls {
		if member(c.sent, "method") != "tools/list" {
			continue
		}
		results := []any{c.got}
		for line := range strings.Lines(string(c.responseBody().Content)) { // it may have come as an event stream
			if data, isData := strings.CutPrefix(line, "data:"); isData {
				results = append(results, jsonValue([]byte(data)))
			}
		}
		for _, result := range results {
			tools, _ := member(result, "result", "tools").([]any)
			for _, tool := range tools {
				readOnly[textOf(member(tool, "name"))] = member(tool, "annotations", "readOnlyHint") == true
			}
		}
	}
	return readOnly
}

// obstacle says why no config can guard the endpoint as it is, or gives "".
func (e *endpoint) obstacle() string {
	isAnsweredElsewhere := func(c *observation) bool { return c.isWrite() && c.status() == http.StatusAccepted }
	switch {
	case e.protocol == wire.GRPC:
		return "gRPC needs the file in `descriptors`, which `protoc --include_imports --descriptor_set_out=api.binpb` makes"
	case e.protocol == wire.MCP && slices.ContainsFunc(e.calls, isAnsweredElsewhere):
		return "this MCP server speaks the HTTP+SSE transport of 2024; use its Streamable HTTP endpoint"
	default:
		return ""
	}
}
