package policy

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// failureInSuccess says how s.Undo, which has a 2xx status, shows that the undo failed. It gives "" if it does not.
func (s *Bindings) failureInSuccess() string {
	asResponse := *s
	asResponse.Response = s.Undo
	if rejected, _ := s.Call.Route.outcome.rejected.evalBool(&asResponse); rejected { // an error says that the rule is about other answers
		return "the route's outcome.rejected is true for that response"
	}
	return failureInBody(s.Undo, int64(s.policy.Limits.ResponseBody))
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
	case !isResource && (isFilled(object["errors"]) || isFilled(object["error"])), hasUserErrors(object["data"]):
		return "its body reports an error"
	}
	return ""
}

// isFailedStatus leaves out words such as "rejected" and "cancelled", which are what many undos are meant to bring about.
func isFailedStatus(value any) bool {
	word, _ := value.(string)
	return slices.Contains([]string{"failed", "failure", "error"}, strings.ToLower(word))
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

// hasUserErrors looks into the results of GraphQL mutations, where many APIs put their rejections.
func hasUserErrors(data any) bool {
	mutations, _ := data.(map[string]any)
	for _, result := range mutations {
		if fields, ok := result.(map[string]any); ok && (isFilled(fields["userErrors"]) || fields["success"] == false) {
			return true
		}
	}
	return false
}
