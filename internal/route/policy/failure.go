package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// failureInSuccess says how s.Undo, which has a 2xx status, shows that the undo failed. It gives "" if it does not.
func (s *Bindings) failureInSuccess() string {
	if s.Call.Route.Upstream.IsFunction() && s.Undo.Status == wire.StatusNoResult { // its body is not the undo's own
		return ""
	}
	asResponse := *s
	asResponse.Response = s.Undo
	if rejected, _ := s.Call.Route.outcome.rejected.evalBool(&asResponse); rejected { // an error says that the rule is about other answers
		return "the route's outcome.rejected is true for that response"
	}
	answer := s.Undo
	if translation := s.Call.Route.Upstream.Translation; translation != nil {
		answer = &wire.Response{Body: translation.ResultIn(answer)}
	} else if s.Call.Route.Upstream.Protocol() == wire.MCP {
		answer = &wire.Response{Body: toolOutputIn(answer.Body)}
	}
	return failureInBody(answer, int64(s.policy.Limits.ResponseBody))
}

// doubtInOperationResult knows the ways in which a gRPC, GraphQL or JSON-RPC result says no without a status. It gives "" if it finds none.
func doubtInOperationResult(value any) string {
	fields, isObject := value.(map[string]any)
	delete(fields, "__typename")
	values := slices.Collect(maps.Values(fields))
	switch {
	case !isObject && (value == nil || value == false || value == 0.0):
		return "its result is null, false or 0"
	case len(values) > 0 && !slices.ContainsFunc(values, func(v any) bool { return v != nil }):
		return "every field of its result is null"
	case slices.ContainsFunc(values, func(v any) bool { return v == false }) && !slices.ContainsFunc(values, func(v any) bool { return v == true }):
		return "a field of its result is false"
	}
	for _, v := range append(values, value) {
		if isNegativeEnum(v) {
			return fmt.Sprintf("its result has the value %.60s", v)
		}
	}
	return ""
}

var (
	enumValue    = regexp.MustCompile(`^[A-Z_]+$`)
	negativeWord = regexp.MustCompile(`(^|_)(NOT|CANNOT|DENIED|REFUSED|INVALID|TOO_LATE)(_|$)`)
	failureWord  = regexp.MustCompile(`(?i)(^|_)(failed|failure|error)(_|$)`)
	noFailure    = regexp.MustCompile(`(?i)(^|_)(no|none|ok|success|unspecified)(_|$)`)
)

// isNegativeEnum is true of a value such as RELEASE_STATUS_FAILED or NOT_FOUND.
func isNegativeEnum(value any) bool {
	word, _ := value.(string)
	return enumValue.MatchString(word) && (isFailedStatus(word) || negativeWord.MatchString(word))
}

// failureInBody knows the usual ways in which a JSON object says "200, but no".
func failureInBody(answer *wire.Response, limit int64) string {
	body, _ := payload.Of(answer.Header, answer.Body, limit) // else it is no JSON
	var object map[string]any
	if json.Unmarshal(bom.Trim(body.Content), &object) != nil {
		return ""
	}
	_, isResource := object["id"] // a resource can have errors of its own
	switch {
	case object["ok"] == false:
		return "its body says `ok: false`"
	case object["success"] == false:
		return "its body says `success: false`"
	case isFailedStatus(object["status"]), isFailedStatus(object["state"]):
		return "its body says that it has failed"
	case object["jsonrpc"] != nil && object["error"] != nil:
		return "its body is a JSON-RPC error"
	case !isResource && (isFilled(object["errors"]) || isFilled(object["error"]) || isFilled(object["failure"])), listsUserErrors(object), hasUserErrors(object["data"]):
		return "its body reports an error"
	}
	return ""
}

// isFailedStatus leaves out words such as "rejected" and "cancelled", which are what many undos are meant to bring about.
func isFailedStatus(value any) bool {
	word, _ := value.(string)
	return failureWord.MatchString(word) && !noFailure.MatchString(word)
}

func isFilled(value any) bool {
	switch v := value.(type) {
	case []any:
		return len(v) > 0
	case map[string]any:
		return len(v) > 0
	case string:
		return v != ""
	}
	return value == true
}

// listsUserErrors also knows names such as orderCancelUserErrors.
func listsUserErrors(fields map[string]any) bool {
	for name, value := range fields {
		if strings.HasSuffix(strings.ToLower(name), "usererrors") && isFilled(value) {
			return true
		}
	}
	return false
}

// hasUserErrors looks into the results of GraphQL mutations, where many APIs put their rejections.
func hasUserErrors(data any) bool {
	mutations, _ := data.(map[string]any)
	for _, result := range mutations {
		if fields, ok := result.(map[string]any); ok && (listsUserErrors(fields) || fields["success"] == false) {
			return true
		}
	}
	return false
}
