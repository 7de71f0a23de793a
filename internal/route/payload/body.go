// Package payload reads and edits the bodies of messages: JSON, forms and multipart forms,
// compressed or not. An edit leaves every other byte as it was.
package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"os"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Kind is the format that a message declares for its body.
type Kind byte

const (
	Opaque Kind = iota
	JSON
	Form
	Multipart
)

// Body is a decompressed body and its format.
type Body struct {
	Kind     Kind
	Content  []byte
	boundary string
}

// Of reads a message's body. With an error other than ErrTooLarge it also returns the bytes as
// an Opaque body.
func Of(h wire.Header, raw []byte, limit int64) (Body, error) {
	content, err := Decode(h, raw, limit)
	if err != nil {
		return Body{Content: raw}, err
	}
	b := Body{Content: content}
	contentType := h.Get("Content-Type")
	switch media := wire.MediaType(contentType); {
	case strings.Contains(media, "json"):
		b.Kind = JSON
	// curl and urllib label whatever they are given as a form. Read as one, the JSON strings
	// "1+1" and "1 1" would be equal.
	case media == "application/x-www-form-urlencoded" && !b.LooksLikeJSON():
		b.Kind = Form
	case strings.HasPrefix(media, "multipart/"):
		if _, params, err := mime.ParseMediaType(contentType); err == nil && params["boundary"] != "" {
			b.Kind, b.boundary = Multipart, params["boundary"]
		}
	}
	return b, nil
}

// LooksLikeJSON reports whether the content opens as a JSON object or array, whatever its label.
func (b Body) LooksLikeJSON() bool {
	s := bytes.TrimLeft(bom.Trim(b.Content), " \t\r\n")
	return len(s) > 0 && (s[0] == '{' || s[0] == '[')
}

// Get returns the text of the field at path, with a dot between the keys or indexes of JSON.
// A form's field has the literal name.
func (b Body) Get(path string) (value string, found bool, err error) {
	switch {
	case len(b.Content) == 0:
		return "", false, nil
	case b.Kind == Form:
		value, found = formGet(b.Content, path)
		return value, found, nil
	case b.Kind == Multipart:
		return b.multipartGet(path)
	case b.Kind == JSON || b.LooksLikeJSON():
		return jsonGet(b.Content, strings.Split(path, "."))
	}
	return "", false, errNoFields
}

// Set returns the body with the field at path set to text. In JSON, literal is written in its
// place when it is not nil, so that a value can be of another type than string.
func (b Body) Set(path, text string, literal []byte) (Body, error) {
	var err error
	switch {
	case b.Kind == Form:
		b.Content, err = formSetWithinLimit(b.Content, path, text)
	case b.Kind == Multipart:
		b.Content, err = b.multipartSet(path, text)
	case b.Kind == JSON || b.LooksLikeJSON():
		if literal == nil {
			literal = Quote(text)
		}
		b.Content, err = jsonSet(b.Content, strings.Split(path, "."), literal)
	default:
		err = errNoFields
	}
	if err != nil {
		return b, fmt.Errorf("body.%s cannot be set: %w", path, err)
	}
	return b, nil
}

// maxRepeatedValues bounds what Set writes into a field that the body repeats. A short body could otherwise become a huge one.
const maxRepeatedValues = 1 << 20

func checkGrowth(repeats, valueSize int) error {
	if int64(repeats-1)*int64(valueSize+1) > maxRepeatedValues {
		return fmt.Errorf("the body has that field %d times, and its values would take more than %d MiB", repeats, maxRepeatedValues>>20)
	}
	return nil
}

var errNoFields = errors.New("the body is neither JSON nor a form")

const maxFileMiB = 256

// ReadFile reads a body that a user passes to a command. A file that is too large is refused without being read.
func ReadFile(r io.Reader) ([]byte, error) {
	tooLarge := fmt.Errorf("the body is larger than %d MiB, the most that a command takes", maxFileMiB)
	if f, isFile := r.(*os.File); isFile {
		if info, err := f.Stat(); err == nil && info.Size() > maxFileMiB<<20 {
			return nil, tooLarge
		}
	}
	content, err := io.ReadAll(io.LimitReader(r, maxFileMiB<<20+1))
	if len(content) > maxFileMiB<<20 {
		return nil, tooLarge
	}
	return content, err
}
