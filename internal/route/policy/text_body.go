package policy

import (
	"encoding/xml"
	"fmt"
	"regexp"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// inert is text that has no meaning of its own in any format.
var inert = regexp.MustCompile(`^[\w.:@+-]*$`)

// renderText builds a `body` that is one string and is not sent as JSON. Each value is escaped for
// the content type. A template that is one whole ${…} gives the body itself, as an undo that puts back `before.body` needs.
func (t template) renderText(s *Scope, contentType string) ([]byte, error) {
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
			unsafe = unsafe || !inert.MatchString(value)
			return value
		}
	}
	text, err := t.render(s, escape)
	if err == nil && unsafe {
		err = fmt.Errorf("a value has characters that the sidecar cannot escape for a body of type %s", media)
	}
	return []byte(text), err
}
