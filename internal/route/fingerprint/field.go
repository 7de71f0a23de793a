package fingerprint

import (
	"strconv"
	"strings"
)

// Kind is the type of a field's value.
type Kind byte

const (
	Text    Kind = iota
	Number       // a JSON number
	Boolean      // a JSON boolean
	Empty        // null, {} or []
	Bare         // a parameter with no "="
	Digest       // stands for a file, a long value, or a container with very many fields
	Order        // a digest of the order of an XML document's elements, which their paths do not show
)

// Field is one value in a request.
type Field struct {
	// Place is for people: body.items.0.sku, or body.items[0][sku] in a form. A repeated name repeats its place.
	Place string
	// Path has one syntax for every format: body.items[0].sku. A name that could be repeated always has an index.
	Path  string
	Value string
	Kind  Kind
	// Undeclared is true of a value that was found by decoding, or in a body that is not labelled as JSON or a form.
	Undeclared bool
	// MailHeader is true of a header of a MIME mail.
	MailHeader bool
}

// InBody reports whether the field is the body or lies in it.
func (f Field) InBody() bool { return strings.HasPrefix(f.Path, "body") }

// IsValue reports whether the field is a text, a number or a boolean in the query or the body.
func (f Field) IsValue() bool {
	return (f.InBody() || strings.HasPrefix(f.Place, "query.")) && (f.Kind == Text || f.Kind == Number || f.Kind == Boolean) && f.Value != ""
}

// Names lists the names and the indexes that lead to the field, below the query or the body.
func (f Field) Names() []string {
	return strings.FieldsFunc(f.Path, func(r rune) bool { return r == '.' || r == '[' || r == ']' })[1:]
}

// String shows the value. It hides no secret.
func (f Field) String() string {
	const shownDigits = 16
	switch {
	case f.Kind == Bare:
		return "there with no value"
	case f.Kind == Digest:
		return f.Value[:min(len(f.Value), strings.LastIndexByte(f.Value, ' ')+1+shownDigits)]
	case f.Kind == Text && f.Path != "method" && f.Path != "path":
		return strconv.Quote(f.Value)
	}
	return f.Value
}
