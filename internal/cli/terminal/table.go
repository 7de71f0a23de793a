// Package terminal lays text out for a person. Text from calls is never trusted with the terminal.
package terminal

import (
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Safe spells out every character that a terminal could obey or hide, line breaks among them.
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

// SafeJSON escapes in a JSON text what its encoder left, and a terminal could obey or hide. Its value stays the same.
func SafeJSON(text []byte) []byte {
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
	return out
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

func (t *Table) String() string {
	var aligned, out strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(strings.Join(t.rows, ""))) // a Builder takes every write
	_ = w.Flush()
	for line := range strings.Lines(aligned.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}
