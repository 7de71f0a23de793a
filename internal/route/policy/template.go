package policy

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"regexp"
	"strings"

	"cel.dev/cel-go/common/types"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// template is text with ${expression} in it. $${ stands for a literal ${.
type template []piece

// piece is literal text, or an expression.
type piece struct {
	literal string
	expr    *expr
}

func (c *compiler) template(t config.Text, visible variables) template {
	var pieces template
	for rest := t.Value; rest != ""; {
		literal, inside, found := strings.Cut(rest, "${")
		if found && strings.HasSuffix(literal, "$") {
			pieces, rest = append(pieces, piece{literal: literal + "{"}), inside
			continue
		}
		if literal != "" {
			pieces = append(pieces, piece{literal: literal})
		}
		if !found {
			break
		}
		end := closingBrace(inside)
		if end < 0 || strings.TrimSpace(inside[:end]) == "" {
			c.fail(t.Pos, "a ${ is empty or has no closing brace")
			break
		}
		pieces = append(pieces, piece{expr: c.expr(config.Text{Value: strings.TrimSpace(inside[:end]), Pos: t.Pos}, visible)})
		rest = inside[end+1:]
	}
	return pieces
}

// closingBrace skips the braces of an expression's own maps and strings.
func closingBrace(s string) int {
	depth, quote := 0, byte(0)
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '{':
			depth++
		case c == '}' && depth == 0:
			return i
		case c == '}':
			depth--
		}
	}
	return -1
}

// render passes each value, but no literal text, through escape, which may be nil.
func (t template) render(s *Bindings, escape func(string) string) (string, error) {
	var out strings.Builder
	for _, p := range t {
		if p.expr == nil {
			out.WriteString(p.literal)
			continue
		}
		value, err := p.expr.eval(s)
		if err != nil {
			return "", err
		}
		if value == types.NullValue {
			return "", fmt.Errorf("`%s` is null", p.expr.text)
		}
		text, err := textOf(value)
		if err != nil {
			return "", fmt.Errorf("`%s`: %w", p.expr.text, err)
		}
		if escape != nil {
			text = escape(text)
		}
		out.WriteString(text)
	}
	return out.String(), nil
}

// json gives a JSON string, or for a template that is one whole ${…}, the value in its own type.
func (t template) json(s *Bindings) ([]byte, error) {
	if len(t) == 1 && t[0].expr != nil {
		value, err := t[0].expr.eval(s)
		if err != nil {
			return nil, err
		}
		return appendJSON(nil, value)
	}
	text, err := t.render(s, nil)
	return payload.Quote(text), err
}

// jsonTemplate is a JSON body as a list of fragments.
type jsonTemplate []fragment

// fragment is fixed JSON text, or else a template for one value.
type fragment struct {
	fixed string
	value template
}

func (c *compiler) jsonTemplate(n *config.Node, visible variables) (out jsonTemplate) {
	fixed := func(text string) { out = append(out, fragment{fixed: text}) }
	switch n.Kind {
	case config.Map:
		fixed("{")
		for i, f := range n.Fields {
			if i > 0 {
				fixed(",")
			}
			fixed(string(payload.Quote(f.Name.Value)) + ":")
			out = append(out, c.jsonTemplate(f.Value, visible)...)
		}
		fixed("}")
	case config.List:
		fixed("[")
		for i, item := range n.Items {
			if i > 0 {
				fixed(",")
			}
			out = append(out, c.jsonTemplate(item, visible)...)
		}
		fixed("]")
	case config.String:
		out = append(out, fragment{value: c.template(config.Text{Value: n.Text, Pos: n.Pos}, visible)})
	case config.Null:
		fixed("null")
	default:
		if !json.Valid([]byte(strings.ToLower(n.Text))) {
			c.fail(n.Pos, "%s is not a number as JSON writes them; quote the value if it is text", n.Text)
		}
		fixed(strings.ToLower(n.Text))
	}
	return out
}

func (t jsonTemplate) render(s *Bindings) ([]byte, error) {
	var out []byte
	for _, f := range t {
		out = append(out, f.fixed...)
		if f.fixed == "" {
			value, err := f.value.json(s)
			if err != nil {
				return nil, err
			}
			out = append(out, value...)
		}
	}
	return out, nil
}

// safeText matches text that needs no escaping in any format.
var safeText = regexp.MustCompile(`^[\w.:@+-]*$`)

// renderText builds a `body` that is one string and is not sent as JSON. Each value is escaped for the content type. A
// template that is a single ${…} is not escaped, so that an undo can restore `before.body`.
func (t template) renderText(s *Bindings, contentType string) ([]byte, error) {
	media := wire.MediaType(contentType)
	var escape func(string) string
	var unsafe bool
	switch {
	case len(t) == 1, media == "text/plain", media == "text/markdown":
	case strings.HasSuffix(media, "xml"), media == "text/html":
		escape = func(value string) string {
			var out strings.Builder
			_ = xml.EscapeText(&out, []byte(value)) // a Builder never fails
			return out.String()
		}
	case media == "application/x-www-form-urlencoded":
		escape = wire.Escape
	default:
		escape = func(value string) string {
			unsafe = unsafe || !safeText.MatchString(value)
			return value
		}
	}
	text, err := t.render(s, escape)
	if err == nil && unsafe {
		err = fmt.Errorf("a value has characters that the sidecar cannot escape for a body of type %s", media)
	}
	return []byte(text), err
}
