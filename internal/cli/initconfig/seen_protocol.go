package initconfig

import (
	"regexp"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate/graphql"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// message is what a request carries in a protocol whose calls have names. It is the zero value for plain HTTP.
type message struct {
	protocol string
	// operations are the mutations, methods or tools that it calls.
	operations []string
	// isUnguardable is true if the sidecar would refuse the request, once one of its operations has a route.
	isUnguardable bool
	// isUnreadable is true if the request does not say what it calls, as when it names a persisted query.
	isUnreadable bool
}

var (
	graphQLDocument = regexp.MustCompile(`^(\s|#.*\n)*(\{|(query|mutation|subscription|fragment)\b)`)
	mcpMethod       = regexp.MustCompile(`^(initialize|(notifications|tools|resources|prompts|completion|logging)/.+|server/discover)$`)
)

func (c *parsedCall) message() message {
	if wire.IsGRPC(c.Request.Header) {
		return message{protocol: wire.GRPC, operations: []string{strings.TrimPrefix(c.path.String(), "/")}}
	}
	requests, isBatch := c.sent.([]any)
	if !isBatch {
		requests = []any{c.sent}
	}
	switch {
	case c.Request.Method != "POST" || len(requests) == 0:
		return message{}
	case member(requests[0], "jsonrpc") == "2.0":
		return c.jsonRPCMessage(requests, isBatch)
	case c.pathEndsIn("/graphql", "/graphql.json"), wire.MediaType(c.Request.Header.Get("Content-Type")) == "application/graphql":
		return c.graphQLMessage()
	case graphQLDocument.MatchString(textOf(member(requests[0], "query"))):
		// Any API may have a field called query, so it must be a mutation, or the request must have nothing else.
		if m := c.graphQLMessage(); m.operations != nil || graphql.IsQuery(c.body.Content, bodyLimits) {
			return m
		}
	}
	return message{}
}

func (c *parsedCall) graphQLMessage() message {
	read := graphql.Protocol{Endpoint: c.Request.Path(), Limits: bodyLimits}.Read(c.Request, func() error { return nil })
	m := message{protocol: wire.GraphQL, isUnguardable: read.Unguardable != "", isUnreadable: read.Err != nil}
	for _, call := range read.Calls {
		m.operations = append(m.operations, wire.OperationOf(call.Request()))
	}
	return m
}

func (c *parsedCall) jsonRPCMessage(requests []any, isBatch bool) message {
	m := message{protocol: wire.JSONRPC, isUnguardable: isBatch}
	if c.hasMCPHeader() || mcpMethod.MatchString(textOf(member(requests[0], "method"))) {
		m.protocol = wire.MCP
	}
	for _, request := range requests {
		switch method := textOf(member(request, "method")); {
		case m.protocol == wire.MCP && method == "tools/call":
			m.operations = append(m.operations, textOf(member(request, "params", "name")))
		case m.protocol == wire.JSONRPC && method != "":
			m.operations = append(m.operations, method)
		}
	}
	return m
}

func (c *parsedCall) hasMCPHeader() bool {
	return c.Request.Header.Get("Mcp-Session-Id")+c.Request.Header.Get("Mcp-Protocol-Version") != ""
}

// action is the operation of an API that takes all its calls at one path, as AWS's and SOAP's do.
type action struct {
	name string
	// condition is true of the calls of this operation.
	condition string
}

var (
	actionInHeader    = regexp.MustCompile(`([A-Za-z]+)"?$`)
	actionInParameter = regexp.MustCompile(`^([A-Z][a-z]+)[A-Za-z]*$`)
)

// action is the zero value if the path names the operation.
func (c *parsedCall) action() action {
	for _, header := range []string{"x-amz-target", "soapaction"} {
		value := c.Request.Header.Get(header)
		if m := actionInHeader.FindStringSubmatch(value); m != nil {
			return action{m[1], "request.headers[?" + quoted(header) + `].orValue("") == ` + quoted(value)}
		}
	}
	name := c.parameter("Action")
	if !actionInParameter.MatchString(name) || c.parameter("Version") == "" {
		return action{}
	}
	place := "request.query"
	if c.body.Kind == payload.Form && c.has("Action") {
		place = "request.body"
	}
	return action{name, "has(" + place + ".Action) && " + place + ".Action == " + quoted(name)}
}
