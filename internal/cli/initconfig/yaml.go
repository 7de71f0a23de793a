package initconfig

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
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
