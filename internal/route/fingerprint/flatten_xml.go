package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/xml"
	"errors"
	"hash"
	"io"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

const (
	maxXMLDepth = 64
	// maxAttributes bounds one tag, which the decoder reads whole. A tag with more is past maxWeight anyway.
	maxAttributes = 2 * maxWeight / fieldWeight
)

// mayHaveHugeTag errs only for a text that is full of `="`. No tag has a "<" inside.
func mayHaveHugeTag(content []byte) bool {
	count := func(text []byte, c byte) int { return bytes.Count(text, []byte{c}) }
	for piece := range bytes.SplitSeq(content, []byte("<")) {
		if len(piece) > maxAttributes && min(count(piece, '='), (count(piece, '"')+count(piece, '\''))/2) > maxAttributes {
			return true
		}
	}
	return false
}

// xmlReader records elements and attributes by their local names.
type xmlReader struct {
	*recorder
	content []byte
	decoder *xml.Decoder
	order   hash.Hash
}

func (r *recorder) xml(content []byte, ignore []string) bool {
	if mayHaveHugeTag(content) {
		return false
	}
	content = bom.Trim(content)
	x := xmlReader{r, content, xml.NewDecoder(bytes.NewReader(content)), sha256.New()}
	// ASCII is read whatever the declaration says. Other bytes that are not UTF-8 fail, and the body becomes a digest.
	x.decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	return r.nested(func() bool {
		r.undeclared = true
		return x.root(ignore)
	})
}

func (x *xmlReader) root(ignore []string) bool {
	start, seen := x.checkpoint(), siblings{}
	for !x.isFullSince(start) {
		token, err := x.decoder.RawToken()
		if err != nil {
			x.add(Order, x.order.Sum(nil))
			return errors.Is(err, io.EOF) && len(seen) > 0
		}
		switch token := token.(type) {
		case xml.StartElement:
			if !x.element(token, seen, ignore, 1) {
				return false
			}
		case xml.CharData:
			if len(bytes.TrimSpace(token)) > 0 {
				return false
			}
		case xml.EndElement, xml.Directive: // a DTD can change what the elements mean
			return false
		}
	}
	return false
}

// element records an element whose start tag was just read. One with too many fields becomes the digest of its bytes.
func (x *xmlReader) element(start xml.StartElement, seen siblings, ignore []string, depth int) bool {
	ignore, ignored := descend(ignore, start.Name.Local)
	if ignored {
		return x.skipToEnd()
	}
	defer x.leave(x.enterNext(start.Name.Local, seen))
	x.order.Write(x.path)
	opened, offset, children := x.checkpoint(), x.decoder.InputOffset(), siblings{}
	x.attributes(start.Attr, ignore)
	if depth > maxXMLDepth || x.isFullSince(opened) {
		return false
	}
	afterAttributes := x.checkpoint()
	var text []byte
	for !x.isFullSince(afterAttributes) {
		token, err := x.decoder.RawToken()
		if err != nil {
			return false
		}
		switch token := token.(type) {
		case xml.CharData:
			text = append(text, token...)
		case xml.StartElement:
			x.mixedText(text, children)
			text = text[:0]
			if !x.element(token, children, ignore, depth+1) {
				return false
			}
		case xml.EndElement:
			switch {
			case len(children) > 0:
				x.mixedText(text, children)
			case len(text) > 0:
				x.text(text, ignore)
			case x.checkpoint() == opened:
				x.add(Bare, nil) // an empty element is often a command or a flag
			}
			return token.Name == start.Name
		}
	}
	x.rollBack(afterAttributes)
	ok := x.skipToEnd()
	x.digest(x.content[offset:x.decoder.InputOffset()])
	return ok
}

func (x *xmlReader) attributes(attributes []xml.Attr, ignore []string) {
	for _, a := range attributes {
		_, ignored := descend(ignore, a.Name.Local)
		if ignored || a.Name.Space == "xmlns" || a.Name.Local == "xmlns" {
			continue
		}
		if a.Name.Space != "" && a.Name.Local == "type" { // the value of xsi:type has a prefix too
			a.Value = a.Value[strings.IndexByte(a.Value, ':')+1:]
		}
		parent := x.enter([]byte("@"+a.Name.Local), false)
		x.plain([]byte(a.Value))
		x.leave(parent)
	}
}

// mixedText records text that stands between elements.
func (x *xmlReader) mixedText(text []byte, seen siblings) {
	if len(bytes.TrimSpace(text)) > 0 {
		parent := x.enterNext("#text", seen)
		x.order.Write(x.path)
		x.plain(text)
		x.leave(parent)
	}
}

func (x *xmlReader) skipToEnd() bool {
	for open := 1; open > 0; {
		token, err := x.decoder.RawToken()
		if err != nil {
			return false
		}
		switch token.(type) {
		case xml.StartElement:
			open++
		case xml.EndElement:
			open--
		}
	}
	return true
}
