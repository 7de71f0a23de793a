package policy

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// withOwnSegments keeps the slashes of the call's path, and of its {name...}, in one segment of a template. Escaped, they
// would address something else, whose 404 would count as undone. No other value can add a segment.
func (t template) withOwnSegments(call *Call, isLast bool) template {
	out, begun := slices.Clone(t), false
	for i, p := range t {
		if p.expr != nil {
			if segments, ok := call.segmentsOf(p.expr.text); ok {
				text := call.asWritten(segments)
				if !isLast || slices.ContainsFunc(t[i+1:], func(later piece) bool { return later != piece{} }) {
					text = strings.TrimRight(text, "/")
				}
				if begun && p.expr.text == "request.path" {
					text = "/" + text
				}
				out[i] = piece{literal: text}
			}
		}
		begun = begun || p != piece{}
	}
	return out
}

// segmentsOf reports whether an expression names the call's path or its rest.
func (c *Call) segmentsOf(expression string) (wire.Path, bool) {
	if expression == "request.path" {
		return c.Path, true
	}
	for i, s := range c.Route.pattern.segments {
		spellings := []string{"request.params." + s.param, `request.params["` + s.param + `"]`, "request.params['" + s.param + "']"}
		if _, matched := c.params[s.param]; s.rest && matched && slices.Contains(spellings, expression) {
			return c.Path[i:], true
		}
	}
	return nil, false
}

// asWritten gives the last segments of the call's path with their doubled and final slashes, which an object store tells apart.
func (c *Call) asWritten(segments wire.Path) string {
	raw := strings.Split(c.Request.Path(), "/")
	var written []string
	for left := len(segments); left > 0; raw = raw[:len(raw)-1] {
		if len(raw) == 0 || raw[len(raw)-1] != "" && wire.Unescape(raw[len(raw)-1]) != segments[left-1] { // a dot segment, or another reading
			written = slices.Clone(segments)
			break
		}
		written = slices.Insert(written, 0, wire.Unescape(raw[len(raw)-1]))
		if written[0] != "" {
			left--
		}
	}
	for i, segment := range written {
		written[i] = wire.Escape(segment)
	}
	return strings.Join(written, "/")
}
