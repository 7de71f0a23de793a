package initconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// page is YAML written line by line, since half of it is comments that are meant to become settings.
// Text from outside reaches it only through scalar or remark.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) { p.WriteString(fmt.Sprintf(format, args...) + "\n") }

var (
	plainScalar = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9 ./_{}$=!"@%:-]*[A-Za-z0-9/}"]$`)
	notText     = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off)$|: `)
)

// scalar writes text so that YAML reads it as that text, outside brackets and braces.
func scalar(text string) string {
	switch {
	case plainScalar.MatchString(text) && !notText.MatchString(text):
		return text
	case terminal.Safe(text) == text:
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	default:
		return strconv.QuoteToASCII(text) // YAML has Go's escapes
	}
}

// remark makes text fit for the rest of a comment's line.
func remark(text string) string {
	const longest = 120
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > longest {
		runes = append(runes[:longest-1], '…')
	}
	return terminal.Safe(string(runes))
}

func (p *page) route(r *route, upstream string) {
	p.line("")
	if r.Summary != "" {
		p.line("  # %s", remark(r.Summary))
	}
	indent := "  "
	if r.off != "" {
		p.line("  # REVIEW: not guarded, because %s.", remark(r.off))
		indent = "  # "
	}
	p.line("%s- name: %s", indent, scalar(r.name))
	p.line("%s  upstream: %s", indent, scalar(upstream))
	p.line("%s  match: %s", indent, scalar(r.Method+" "+r.path.String()))
	if r.when != nil {
		p.line("%s  when: %s", indent, scalar(strings.Join(r.when, " && ")))
	}
	if r.keyIn != "" {
		p.line("%s  upstream_key: {%s: %s, ttl: 10m}", indent, r.keyIn, scalar(r.keyName))
	}
	if r.undo != nil {
		p.line("    # REVIEW: %s.", remark(r.undo.doubt))
		p.line("    # undo:")
		p.line("    #   request: %s", scalar(r.undo.request))
	}
}
