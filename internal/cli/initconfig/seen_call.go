package initconfig

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// SeenCall is a call that a program made, with its secrets still in it.
type SeenCall struct {
	Origin  wire.Origin
	Request *wire.Request
	// Response is nil if none came. Its Body is as on the wire, and is nil if it was too large to keep.
	Response *wire.Response
}

// bodyLimits are a config's default limits.
var bodyLimits = translate.Limits{RequestBody: 32 << 20, ResponseBody: 32 << 20, Depth: 200}

// parsedCall is a SeenCall whose request has been read.
type parsedCall struct {
	SeenCall
	path wire.Path
	body payload.Body
	// sent is the request's body as JSON's values. A form is an object of strings.
	sent any
}

// observation is a call with all that a draft needs to know of it.
type observation struct {
	*parsedCall
	// order is the number of calls before it.
	order int
	// reason is "" for a write.
	reason  string
	carried message
	// got is the response's body, in the form of sent.
	got any
	// isSecret is true for each segment of the path that has a secret.
	isSecret []bool
}

func observe(seen SeenCall, order int) *observation {
	c := &observation{parsedCall: parseCall(seen), order: order}
	c.reason, c.carried = c.reasonNotAWrite(), c.message()
	if c.reason == aModelCall || c.reason == telemetry {
		c.sent, c.body = nil, payload.Body{} // they are large, and name nothing that a path has
	} else {
		c.got = valueOf(c.responseBody())
	}
	return c
}

func (c *parsedCall) responseBody() (body payload.Body) {
	if c.Response != nil {
		body, _ = payload.Of(c.Response.Header, c.Response.Body, bodyLimits.ResponseBody)
	}
	return body
}

func (c *observation) isWrite() bool { return c.reason == "" }

// isGuessedRead is true of a call that only its name keeps from being a write.
func (c *observation) isGuessedRead() bool { return c.reason == likeARead || c.reason == likeASearch }

// isUnguardedPOST is true of a call that is no write, although the sidecar would take it for one.
func (c *observation) isUnguardedPOST() bool { return !c.isWrite() && !wire.IsRead(c.Request.Method) }

func (c *parsedCall) isBelow(base wire.Path) bool {
	return len(c.path) >= len(base) && slices.Equal(c.path[:len(base)], base)
}

// filter gives the items for which a test is true.
func filter[T any](all []T, test func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !test(item) })
}

func every[T any](items []T, test func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !test(item) })
}

func parseCall(seen SeenCall) *parsedCall {
	c := &parsedCall{SeenCall: seen}
	c.path, _ = wire.CleanPath(seen.Request.Path())
	c.body, _ = payload.Of(seen.Request.Header, seen.Request.Body, bodyLimits.RequestBody) // a body that cannot be read has no fields
	c.sent = valueOf(c.body)
	return c
}

// valueOf gives nil for a body that is neither JSON nor a form, or that has too many values.
func valueOf(body payload.Body) any {
	switch {
	case payload.ValuesCost(body.Content, 0) > 4*bodyLimits.RequestBody:
		return nil
	case body.LooksLikeJSON():
		return jsonValue(body.Content)
	case body.Kind == payload.Form:
		return formValue(string(body.Content))
	default:
		return nil
	}
}

func jsonValue(content []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(content, []byte("\ufeff"))))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

func formValue(encoded string) map[string]any {
	fields := map[string]any{}
	for p := range payload.Params(encoded) {
		fields[p.Name] = p.Value
	}
	return fields
}

// member gives the value at a path of names in nested objects, or nil.
func member(value any, names ...string) any {
	for _, name := range names {
		fields, _ := value.(map[string]any)
		value = fields[name]
	}
	return value
}

// textOf gives a string or a number as text, and "" for any other value.
func textOf(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case json.Number:
		return v.String()
	default:
		return ""
	}
}

// visitTexts calls visit for each string and number down to a depth, in a fixed order. An item of a list is named by its index.
func visitTexts(value any, depth int, visit func(names []string, text string)) {
	var walk func(value any, names []string)
	walk = func(value any, names []string) {
		if text := textOf(value); text != "" && len(names) > 0 {
			visit(names, text)
		}
		if len(names) == depth {
			return
		}
		switch v := value.(type) {
		case map[string]any:
			for _, name := range slices.Sorted(maps.Keys(v)) {
				walk(v[name], append(slices.Clip(names), name))
			}
		case []any:
			for i, item := range v {
				walk(item, append(slices.Clip(names), strconv.Itoa(i)))
			}
		}
	}
	walk(value, nil)
}

// has reports whether the request's body has all of these fields.
func (c *parsedCall) has(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return member(c.sent, name) == nil })
}

// parameter gives a field of the body, or else a parameter of the query.
func (c *parsedCall) parameter(name string) string {
	if text := textOf(member(c.sent, name)); text != "" {
		return text
	}
	text, _ := payload.FormGet(c.Request.Query(), name)
	return text
}

// status is zero if no response came.
func (c *parsedCall) status() int {
	if c.Response == nil {
		return 0
	}
	return c.Response.Status
}

func (c *parsedCall) lastSegment() string {
	if len(c.path) == 0 {
		return ""
	}
	return c.path[len(c.path)-1]
}

func (c *parsedCall) pathEndsIn(endings ...string) bool {
	path := c.path.String()
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(path, ending) })
}

// isIn reports whether the call's host is one of these domains, or lies below one.
func (c *parsedCall) isIn(domains ...string) bool {
	return slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix("."+c.Origin.Host(), "."+domain) })
}
