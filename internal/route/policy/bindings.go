package policy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate/grpc"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Effect is what expressions see of an effect.
type Effect struct {
	ID, Key string
	SentAt  time.Time
}

// Bindings are the values that expressions see. One task uses them at a time.
type Bindings struct {
	Call   *Call
	Effect Effect
	// An expression cannot read a nil answer, or a nil Body.
	Response, Lookup, Before, Current, Poll, Undo *wire.Response

	policy   *Policy
	parsed   map[*wire.Response]ref.Val
	defaults defaultsRule
	// readText is true once the current expression has read a plain-text body.
	readText bool
}

func (c *Call) Bindings() *Bindings { return &Bindings{Call: c, policy: c.Route.policy} }

// Parent implements interpreter.Activation.
func (s *Bindings) Parent() interpreter.Activation { return nil }

// ResolveName implements interpreter.Activation.
func (s *Bindings) ResolveName(name string) (any, bool) {
	switch name {
	case "env":
		return s.policy.environment.Env, true
	case "run":
		return wire.RunAsKnownTo(s.Call.Agent, s.Call.Run), true
	case "step":
		return s.Call.Step, true
	}
	if variable, field, ok := strings.Cut(name, "."); ok {
		return s.field(variable, field), true
	}
	whole := map[string]any{}
	for _, field := range fieldsOf(name) {
		value := s.field(name, field)
		if err, failed := value.(*types.Err); failed {
			return err, true
		}
		if value != types.NullValue { // so that has(response.body) is false of an empty body
			whole[field] = value
		}
	}
	return whole, len(whole) > 0
}

func (s *Bindings) field(variable, field string) any {
	value := s.valueOf(variable, field)
	if _, isText := value.(types.String); isText && field == "body" {
		s.readText = true
	}
	return value
}

func (s *Bindings) valueOf(variable, field string) any {
	answer := map[string]*wire.Response{"response": s.Response, "lookup": s.Lookup, "before": s.Before, "current": s.Current, "poll": s.Poll, "undo": s.Undo}[variable]
	switch {
	case variable == "request":
		return s.Call.field(field)
	case variable == "effect":
		return map[string]any{"id": s.Effect.ID, "key": s.Effect.Key, "sent_at": s.Effect.SentAt.UTC()}[field]
	case answer == nil:
		return types.NewErr("%s is not on record", variable)
	case field == "status":
		return answer.Status
	case field == "headers":
		return headerMap(answer.Header, nil)
	}
	if s.parsed[answer] == nil {
		if s.parsed == nil {
			s.parsed = map[*wire.Response]ref.Val{}
		}
		s.parsed[answer] = s.answerBody(answer)
	}
	return s.parsed[answer]
}

func (s *Bindings) answerBody(answer *wire.Response) ref.Val {
	if answer.Body == nil {
		return types.WrapErr(errors.New("the body was larger than limits.response_body, and was not kept"))
	}
	if protocol, isGRPC := s.Call.Route.Upstream.Translation.(grpc.Protocol); isGRPC && wire.IsSuccess(answer.Status) {
		return s.grpcBody(protocol, answer)
	}
	content := answer.Body
	if translation := s.Call.Route.Upstream.Translation; translation != nil && answer == s.Response && len(content) > 0 && wire.IsSuccess(answer.Status) {
		content = translation.WholeResponse(wire.OperationOf(s.Call.Request), content)
	}
	body, err := payload.Of(answer.Header, content, int64(s.policy.Limits.ResponseBody))
	if err != nil {
		return types.WrapErr(err)
	}
	return bodyValue(body, s.policy.Limits.JSONDepth, nil)
}

func (c *Call) field(name string) any {
	switch name {
	case "method":
		return strings.ToUpper(c.Request.Method)
	case "path":
		return c.Path.String()
	case "params":
		return c.params
	case "query":
		return paramsValue(c.Request.Query(), c.ambiguity)
	case "headers":
		return headerMap(c.Request.Header, c.ambiguity)
	}
	if c.bodyErr != nil {
		return types.WrapErr(c.bodyErr)
	}
	if c.parsed == nil {
		c.parsed = bodyValue(c.body, c.Route.policy.Limits.JSONDepth, c.ambiguity)
	}
	// has() finds no field in a string, while a lenient server may find them all.
	if text, ok := c.parsed.(types.String); ok && c.body.LooksLikeJSON() && strings.Contains(string(text), "{") {
		ambiguityAdapter{c.ambiguity}.note("a body that begins as JSON, but is malformed or has a duplicate key")
	}
	return c.parsed
}

func headerMap(h wire.Header, ambiguity *string) ref.Val {
	m := make(map[string]any, len(h))
	for _, f := range h {
		name := strings.ToLower(f.Name)
		if earlier, ok := m[name]; ok {
			m[name] = joinedHeader(fmt.Sprint(earlier, ", ", f.Value))
		} else {
			m[name] = f.Value
		}
	}
	return types.NewStringInterfaceMap(ambiguityAdapter{ambiguity}, m)
}
