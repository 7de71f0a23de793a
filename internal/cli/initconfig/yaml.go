package initconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// yamlWriter writes YAML line by line, since half of it is comments that the user turns into settings.
// Untrusted text must pass through scalar or commentText.
type yamlWriter struct{ strings.Builder }

func (p *yamlWriter) line(format string, args ...any) {
	p.WriteString(fmt.Sprintf(format, args...) + "\n")
}

var (
	plainScalar = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9 ./_{}$=!"@%:-]*[A-Za-z0-9/}"]$`)
	notText     = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off)$|: `)
)

// scalar quotes text as needed for a YAML value outside brackets and braces.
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

// commentText makes text safe and short enough for a one-line comment.
func commentText(text string) string {
	return terminal.Safe(terminal.Truncate(strings.Join(strings.Fields(text), " "), 120))
}

func (p *yamlWriter) route(r *route, upstream string, base wire.Path) {
	p.line("")
	if r.Summary != "" {
		p.line("  # %s", commentText(r.Summary))
	}
	indent := "  "
	if r.disabledReason != "" {
		p.line("  # REVIEW: not guarded, because %s.", commentText(r.disabledReason))
		indent = "  # "
	}
	p.line("%s- name: %s", indent, scalar(r.name))
	p.line("%s  upstream: %s", indent, scalar(upstream))
	p.line("%s  match: %s", indent, scalar(r.Method+" "+policy.WriteBelow(base, r.path.String())))
	if r.when != nil {
		p.line("%s  when: %s", indent, scalar(strings.Join(r.when, " && ")))
	}
	if r.keyIn != "" {
		p.line("%s  upstream_key: {%s: %s, ttl: 10m}", indent, r.keyIn, scalar(r.keyName))
	}
	if r.undo != nil {
		p.line("    # REVIEW: %s.", commentText(r.undo.warning))
		p.line("    # undo:")
		method, path, _ := strings.Cut(r.undo.request, " ")
		p.line("    #   request: %s", scalar(method+" "+policy.WriteBelow(base, path)))
	}
}
