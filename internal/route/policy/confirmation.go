package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the one rule for the result of an undo that has no `done`: each status in it must be a known success.

// doubtInResult says why s.Undo, which has a 2xx status, is no evidence that the request has worked. It gives "" if it is.
func (st *Step) doubtInResult(s *Bindings, sent *wire.Request) string {
	up := s.Call.Route.Upstream
	if up.IsFunction() {
		return s.doubtInFunctionResult()
	}
	result, isRead := s.resultOf(s.Undo)
	if text, _ := result.(string); strings.HasPrefix(text, translate.Unreadable) {
		return text
	}
	var doubt string
	if up.Translation != nil {
		doubt = doubtInOperationResult(result)
	}
	if doubt == "" && isRead {
		doubt = s.newResultCheck(st.wordsOfName(sent), sent).doubtIn(result)
	}
	if doubt == "" {
		return ""
	}
	return s.hideSecrets(doubt) + "; if that is how it reports success, give the undo a `done`"
}

// doubtInFunctionResult asks for a sign of success. A function has no status that could stand in for one.
func (s *Bindings) doubtInFunctionResult() string {
	const advice = "; to confirm an undo, return nothing or true, and raise an error if it has failed"
	if s.Undo.Status == wire.StatusNoResult {
		return "it " + wire.FunctionFailureIn(s.Undo) + advice
	}
	result, isRead := s.resultOf(s.Undo)
	if isRead && (result == nil || result == true) {
		return ""
	}
	check := s.newResultCheck(nil, new(wire.Request))
	if doubt := check.doubtIn(result); doubt != "" {
		return s.hideSecrets(doubt) + advice
	} else if !check.sawSuccess {
		return "its result does not say that it has worked" + advice
	}
	return ""
}

// resultOf gives what an answer has in JSON or in plain text. isRead is false for any other body, and for none.
func (s *Bindings) resultOf(answer *wire.Response) (result any, isRead bool) {
	if answer == nil {
		return nil, false
	}
	body, _ := payload.Of(answer.Header, answer.Body, int64(s.policy.Limits.ResponseBody)) // else it is empty
	content, isText := body.Content, wire.MediaType(answer.Header.Get("Content-Type")) == "text/plain"
	if up := s.Call.Route.Upstream; up.Translation != nil {
		content = up.Translation.ResultIn(answer)
	} else if up.Protocol() == wire.MCP {
		content, isText = toolOutputIn(content), true
	}
	if json.Unmarshal(bom.Trim(content), &result) == nil {
		return result, true
	}
	return string(content), isText && len(content) > 0
}

// toolOutputIn gives what an MCP tool has said in its result: its structured content, or else its texts.
func toolOutputIn(body []byte) []byte {
	result := translate.ObjectOf(body)
	if structured := result["structuredContent"]; structured.Kind() == '{' {
		return structured
	}
	var texts []string
	for _, item := range translate.ItemsOf(result["content"]) {
		if text := translate.TextOf(translate.ObjectOf(item)["text"]); text != "" {
			texts = append(texts, text)
		}
	}
	return []byte(strings.Join(texts, "\n"))
}

var templateValue = regexp.MustCompile(`\$\{[^}]*\}`)

// wordsOfName gives the words of the step's operation, or of the fixed parts of its path.
func (st *Step) wordsOfName(sent *wire.Request) []string {
	if st.request.operation != "" {
		return scrub.Words(wire.OperationOf(sent))
	}
	return scrub.Words(templateValue.ReplaceAllString(st.line, " "))
}

// maxResultDepth is how far below its top a result can have a status.
const maxResultDepth = 5

// resultCheck reads the statuses of one result.
type resultCheck struct {
	named []string
	sent  payload.Body
	// wanted are the undo's own arguments and the result of `before`. A status that has a value from there has been restored.
	wanted []any
	// made is the effect's own result.
	made       any
	sawSuccess bool
}

func (s *Bindings) newResultCheck(named []string, sent *wire.Request) *resultCheck {
	c := &resultCheck{named: named}
	c.sent, _ = payload.Of(sent.Header, sent.Body, int64(s.policy.Limits.RequestBody)) // else it has no fields
	var arguments any
	_ = json.Unmarshal(c.sent.Content, &arguments) // else it is a form, or has no fields
	before, _ := s.resultOf(s.Before)
	c.wanted = []any{arguments, before}
	c.made, _ = s.resultOf(s.Response)
	return c
}

func (c *resultCheck) doubtIn(result any) string {
	switch value := result.(type) {
	case string:
		if !c.isIDOrSuccess(value) {
			return "its result is a text that is not a known success"
		}
	case float64:
		if value <= 0 {
			return fmt.Sprint("its result is ", value)
		}
	case bool:
		if !value {
			return "its result is false"
		}
	}
	return c.doubtBelow(result, maxResultDepth)
}

func (c *resultCheck) isIDOrSuccess(text string) bool {
	isSuccess := meaningOf(text, c.named) != noKnownMeaning
	c.sawSuccess = c.sawSuccess || isSuccess
	return isSuccess || hasOnlyIDs(text)
}

// doubtBelow looks through lists and envelopes. It stops at a thing that has an id, whose parts have statuses of their own.
func (c *resultCheck) doubtBelow(value any, depthLeft int) string {
	if depthLeft == 0 {
		return ""
	}
	items, _ := value.([]any)
	object, _ := value.(map[string]any)
	roles := c.rolesIn(object)
	for _, name := range slices.Sorted(maps.Keys(object)) {
		role := roles[name]
		switch field := object[name].(type) {
		case nil:
		case map[string]any, []any:
			if idOf(object) == nil || role == mainStatus {
				items = append(items, field)
			}
		default:
			if !c.accepts(object, name, role) && !c.isWanted(name, field) {
				return describeField(name, field)
			}
		}
	}
	for _, item := range items {
		if doubt := c.doubtBelow(item, depthLeft-1); doubt != "" {
			return doubt
		}
	}
	return ""
}

// rolesIn lets a main status outrank the side statuses. If it says that the thing is reversed, it also outranks a flag
// such as `refunded`, which is false of a cancelled payment that took no money.
func (c *resultCheck) rolesIn(object map[string]any) map[string]fieldRole {
	roles := make(map[string]fieldRole, len(object))
	var hasMainStatus, isReversed bool
	for name, field := range object {
		roles[name] = roleOf(name)
		if text, isText := field.(string); isText && roles[name] == mainStatus {
			hasMainStatus, isReversed = true, isReversed || meaningOf(text, c.named) == meansReversed
		}
	}
	maps.DeleteFunc(roles, func(_ string, role fieldRole) bool {
		return role == sideStatus && hasMainStatus || role == reversalFlag && isReversed
	})
	return roles
}

// describeField quotes no sentence, which could have a secret.
func describeField(name string, value any) string {
	if text, _ := value.(string); strings.Contains(text, " ") || len(text) > 60 {
		value = "a text"
	}
	return fmt.Sprintf("the %.60s in its result is %v, which is not a known success", name, value)
}

func idOf(object map[string]any) any {
	for _, name := range []string{"id", "sid", "uuid"} {
		switch id := object[name].(type) {
		case string, float64:
			return id
		}
	}
	return nil
}

// accepts takes a field that has a string, a number or a boolean.
func (c *resultCheck) accepts(object map[string]any, name string, role fieldRole) bool {
	value := object[name]
	text, isText := value.(string)
	number, _ := value.(float64)
	isEmpty := value == "" || value == 0.0 || value == "0" || value == false
	isSuccess := value == true || slices.Contains([]string{"200", "201", "204"}, fmt.Sprint(value))
	switch {
	case role == otherField, role == reversalFlag && isText:
		return true
	case (role == errorField || role == resultCode) && idOf(object) != nil: // a coupon has a code, and a payment its last error
		return true
	case role == errorField:
		return isEmpty || hasAny(scrub.Words(text), noErrors) && !strings.Contains(text, " ")
	case role == resultCode && isEmpty, strings.EqualFold(name, "result") && text != "" && hasOnlyIDs(text):
		return true
	case role == reversalFlag:
		isSuccess = value == true || number > 0
	case isText:
		m := meaningOf(text, c.named)
		isSuccess = isSuccess || m == meansReversed || m == meansSuccess && !c.isUnchanged(object, name)
	}
	c.sawSuccess = c.sawSuccess || isSuccess
	return isSuccess
}

// isUnchanged is true of a thing that is "completed", as it was when the effect made it.
func (c *resultCheck) isUnchanged(object map[string]any, name string) bool {
	return idOf(object) != nil && hasObject(c.made, maxResultDepth, func(made map[string]any) bool { return idOf(made) == idOf(object) && made[name] == object[name] })
}

func (c *resultCheck) isWanted(name string, value any) bool {
	if inForm, found, _ := c.sent.Get(name); found && c.sent.Kind == payload.Form && inForm == fmt.Sprint(value) {
		return true
	}
	return hasObject(c.wanted, maxResultDepth+1, func(wanted map[string]any) bool { return wanted[name] == value })
}

func hasObject(value any, depthLeft int, fits func(map[string]any) bool) bool {
	below, _ := value.([]any)
	if object, isObject := value.(map[string]any); isObject {
		if fits(object) {
			return true
		}
		below = slices.Collect(maps.Values(object))
	}
	return depthLeft > 1 && slices.ContainsFunc(below, func(inner any) bool { return hasObject(inner, depthLeft-1, fits) })
}
