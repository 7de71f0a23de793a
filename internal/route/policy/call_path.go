package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

var beginsWithCallPath = regexp.MustCompile(`^(\s*\S+\s+)(\$\{\s*request\.path\s*\})`)

// withLeadingSlash reads "GET ${request.path}" as "GET /${request.path}". No other value is sure to be a path.
func withLeadingSlash(line config.Text) config.Text {
	line.Value = beginsWithCallPath.ReplaceAllString(line.Value, "$1/$2")
	return line
}

// withCallPath fills in request.path and {name...} in one segment of a template, with their slashes unescaped. Escaped,
// they would address another resource, whose 404 would count as undone. No other value can add a segment.
func (t template) withCallPath(call *Call, isLast bool) template {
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

// segmentsOf returns the segments that an expression names, if it is request.path or a {name...} parameter.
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
		if len(raw) == 0 || raw[len(raw)-1] != "" && wire.Unescape(raw[len(raw)-1]) != segments[left-1] { // a dot segment, or an encoded slash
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
