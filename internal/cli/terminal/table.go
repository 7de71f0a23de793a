// Package terminal formats text for a terminal. Text that comes from calls is untrusted, and is escaped.
package terminal

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Safe escapes every character that is not printable, including control characters and line breaks.
func Safe(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Truncate shortens text to at most limit characters, and marks the cut with an ellipsis.
func Truncate(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// SafeJSON encodes value as indented JSON. It also escapes the unprintable characters that the encoder leaves.
func SafeJSON(value any) (string, error) {
	text, err := json.MarshalIndent(value, "", "  ")
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r == '\n' || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return string(out) + "\n", err
}

// Table is rows in aligned columns.
type Table struct{ rows []string }

// NewTable begins a table, with a first row if there are headings.
func NewTable(headings ...string) *Table {
	t := &Table{}
	if len(headings) > 0 {
		t.Add(headings...)
	}
	return t
}

// Add appends a row.
func (t *Table) Add(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = Safe(cell)
	}
	t.rows = append(t.rows, strings.Join(safe, "\t")+"\n")
}

// AddField appends a row with a name and a value, unless the value is empty.
func (t *Table) AddField(name, value string) {
	if value != "" {
		t.Add(name, value)
	}
}

func (t *Table) String() string {
	var aligned, out strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(strings.Join(t.rows, ""))) // writing to a Builder cannot fail
	_ = w.Flush()
	for line := range strings.Lines(aligned.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}
