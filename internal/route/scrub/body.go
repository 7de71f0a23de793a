package scrub

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// Body hides the secrets in a decoded body, and keeps all its other bytes.
func (s *Scrubber) Body(body payload.Body) payload.Body {
	switch {
	case body.Kind == payload.Form:
		body.Content = []byte(s.parameters(string(body.Content), s.isSecretField))
	case body.Kind == payload.JSON:
		body.Content = []byte(s.json(string(body.Content)))
	case body.Kind == payload.Multipart && len(body.Content) > 0:
		if scrubbed, err := body.MapParts(s.part); err == nil {
			return scrubbed
		}
		fallthrough
	case len(body.Content) > 0:
		body.Content = []byte(s.document(string(body.Content)))
	}
	return body
}

func (s *Scrubber) part(p payload.Part) []byte {
	if s.isSecretField(p.Name, string(p.Content)) {
		return []byte(s.hide(string(p.Content)))
	}
	return []byte(s.document(string(p.Content)))
}

var (
	eventStream = regexp.MustCompile(`^(?:data|event|id|retry)?:`)
	xmlElement  = regexp.MustCompile(`<(?:[\w.-]+:)?([\w.-]+)(?:\s[^<>]*)?>([^<]+|<!\[CDATA\[(?s:.*?)\]\]>)</`)
	xmlField    = regexp.MustCompile(`\s(?:name|key)="([\w.-]+)"[^<>]*>([^<]+)</`)
	quotedField = regexp.MustCompile(`"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)*)"`)
)

// document scrubs a body whose content type names no format with fields.
func (s *Scrubber) document(text string) string {
	switch {
	case isJSON(text):
		return s.json(text)
	case eventStream.MatchString(text):
		lines := strings.SplitAfter(text, "\n")
		for i, line := range lines {
			lines[i] = s.json(line)
		}
		return strings.Join(lines, "")
	case strings.HasPrefix(strings.TrimLeft(text, bom.Mark+" \t\r\n"), "<"):
		text = s.namedValues(xmlField, s.namedValues(xmlElement, text))
	}
	if s.ForSharing {
		text = s.namedValues(quotedField, text)
	}
	return s.Text(text)
}

// namedValues hides the values of secret fields. The pattern's two groups are a name and its value.
func (s *Scrubber) namedValues(pattern *regexp.Regexp, text string) string {
	var changes edits
	for _, m := range pattern.FindAllStringSubmatchIndex(text, -1) {
		if value := text[m[4]:m[5]]; s.isSecretField(text[m[2]:m[3]], value) {
			changes.add(m[4], m[5], s.hide(value))
		}
	}
	return changes.apply(text)
}

// value scrubs one field's value. The value may itself be JSON, as the text of many tool results is.
func (s *Scrubber) value(text string) string {
	if isJSON(text) {
		return s.json(text)
	}
	return s.Text(text)
}

func isJSON(text string) bool {
	text = strings.TrimLeft(text, bom.Mark+" \t\r\n")
	return text != "" && (text[0] == '{' || text[0] == '[') && json.Valid([]byte(text))
}

// openObject is an unfinished JSON object, and name is its key in its parent. Its member "value" is judged by label.
// The label is that key, or else the text of its member "name" or "key".
type openObject struct{ name, label string }

// json scans from literal to literal without parsing, so it also works on malformed or truncated JSON, and on a line of
// an event stream. The items of a list are judged by the list's name.
func (s *Scrubber) json(text string) string {
	var changes edits
	name, outside, owners := "", 0, []openObject{{}}
	hideOutside := func(end int) {
		if between := text[outside:end]; len(between) >= CredentialLength {
			if shown := s.Text(between); shown != between {
				changes.add(outside, end, shown)
			}
		}
	}
	for i := 0; i < len(text); {
		c := text[i]
		beginsNumber := isDigit(c) && i > 0 && strings.IndexByte(":,[ \t\n", text[i-1]) >= 0
		if c != '"' && !beginsNumber {
			switch c {
			case '{':
				owners, name = append(owners, openObject{name, name}), ""
			case '}':
				name, owners = owners[len(owners)-1].name, owners[:max(len(owners)-1, 1)]
			}
			i++
			continue
		}
		end, value := literalAt(text, i)
		hideOutside(i)
		var shown string
		switch {
		case c == '"' && strings.HasPrefix(strings.TrimLeft(text[end:], " \t\r\n"), ":"):
			name, shown = value, s.hideKnown(value)
			if strings.EqualFold(name, "value") {
				name = owners[len(owners)-1].label
			}
		case value != "" && s.isSecretField(name, value):
			shown = s.hide(value)
		default:
			shown = s.value(value)
			if (strings.EqualFold(name, "name") || strings.EqualFold(name, "key")) && SecrecyOf(value) != Public {
				owners[len(owners)-1].label = value
			}
		}
		if shown != value {
			changes.add(i, end, string(payload.Quote(shown)))
		}
		i, outside = end, end
	}
	hideOutside(len(text))
	return changes.apply(text)
}

// literalAt reads the string or the number that begins at start.
func literalAt(text string, start int) (end int, value string) {
	if text[start] != '"' {
		end = start + strings.IndexFunc(text[start:min(len(text), start+400)]+" ", func(r rune) bool { return !strings.ContainsRune("0123456789.eE+-", r) })
		return end, text[start:end]
	}
	for end = start + 1; end < len(text) && text[end] != '"'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	if end >= len(text) {
		return len(text), text[start+1:]
	}
	value = text[start+1 : end]
	if strings.Contains(value, `\`) {
		_ = json.Unmarshal([]byte(text[start:end+1]), &value) // a malformed string is read as it is written
	}
	return end + 1, value
}
