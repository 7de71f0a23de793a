package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// An object longer than this is replaced by its hash, so that sorting the objects around it does
// not copy it again at every level.
const longObject = 1024

// While a body is flattened, an array is hashed in pieces of this length, so that the output stays small.
const longArray = 16 << 10

// recording is the state of an encoder that reads JSON for Flatten. It is zero while a fingerprint is taken.
type recording struct {
	flattening bool
	recorder   *recorder  // nil inside a value that is ignored, or that is too large to list
	opened     checkpoint // where the innermost container began
}

// json writes a form that is the same for equal values, without building a tree. It refuses
// duplicate keys, because parsers disagree about them.
func (e *encoder) json(content []byte, rules *Rules) error {
	e.rest, e.members, e.depthLeft = bom.Trim(content), e.members[:0], rules.MaxDepth
	err := e.value(rules.IgnoreBody)
	e.peek() // skips trailing white space
	if err == nil && len(e.rest) > 0 {
		err = errMalformed
	}
	e.rest = nil
	return err
}

// value writes the next value. ignore holds the paths to leave out below it.
func (e *encoder) value(ignore []string) error {
	kind := e.peek()
	switch {
	case kind == '{' || kind == '[':
		return e.container(kind, ignore)
	case kind == '"':
		content, ok := e.text()
		if !ok {
			return errMalformed
		}
		if e.flattening && len(content) > longestText {
			e.out = appendDigest(append(e.out, '#'), content)
		} else {
			e.out = appendText(append(e.out, '"'), content)
		}
		if e.recorder != nil {
			e.recorder.text(content, ignore)
		}
	case kind >= 'f' && (e.word("true") || e.word("false") || e.word("null")):
		e.out = append(e.out, kind)
		if e.recorder != nil {
			e.recorder.literal(kind)
		}
	default:
		written, ok := e.number()
		if !ok {
			return errMalformed
		}
		e.out = appendNumber(e.out, string(written))
		if e.recorder != nil {
			e.recorder.number(written)
		}
	}
	return nil
}

// container writes an object or an array. It counts as a field of its own only if it has no fields inside, or too many.
func (e *encoder) container(kind byte, ignore []string) (err error) {
	if e.depthLeft <= 0 {
		return payload.ErrTooDeep
	}
	e.rest, e.depthLeft = e.rest[1:], e.depthLeft-1
	outer, start, empty := e.recording, len(e.out), "{}"
	if e.recorder != nil {
		e.opened = e.recorder.checkpoint()
	}
	if kind == '{' {
		err = e.object(ignore)
	} else {
		empty, err = "[]", e.array(ignore)
	}
	e.depthLeft++
	switch {
	case outer.recorder == nil:
	case e.recorder == nil:
		outer.recorder.rollBack(e.opened)
		outer.recorder.add(Digest, fmt.Appendf(nil, "many fields with the digest %x", sha256.Sum256(e.out[start:])))
	case e.recorder.checkpoint() == e.opened:
		e.recorder.add(Empty, []byte(empty))
	}
	e.recording = outer
	return err
}

// child writes the value under a key or an index, or nothing if it is ignored.
func (e *encoder) child(name []byte, isIndex bool, ignore []string) error {
	below, ignored := descend(ignore, name)
	start, r := len(e.out), e.recorder
	if ignored || r == nil {
		e.recorder = nil
		err := e.value(below)
		e.recorder = r
		if ignored {
			e.out = e.out[:start]
		}
		return err
	}
	parent := r.enter(name, isIndex)
	err := e.value(below)
	r.leave(parent)
	if r.isFullSince(e.opened) {
		e.recorder = nil
	}
	return err
}

func appendNumber(out []byte, text string) []byte {
	d, ok := payload.ParseDecimal(text)
	if !ok {
		return appendText(append(out, 'e'), text)
	}
	sign := byte('+')
	if d.Negative {
		sign = '-'
	}
	return binary.AppendVarint(appendText(append(out, sign), d.Digits), d.Exponent)
}

func (e *encoder) array(ignore []string) (err error) {
	e.out = append(e.out, '[')
	first := len(e.out)
	var digits [20]byte
	for i := 0; err == nil && !e.take(']'); i++ {
		start := len(e.out)
		switch {
		case i > 0 && !e.take(','):
			return errMalformed
		case len(ignore) == 0 && e.recorder == nil:
			err = e.value(nil)
		default:
			err = e.child(strconv.AppendInt(digits[:0], int64(i), 10), true, ignore)
		}
		if len(e.out) == start {
			e.out = append(e.out, '_') // an ignored item keeps the later items at their indexes
		}
		if e.flattening && len(e.out)-first > longArray {
			sum := sha256.Sum256(e.out[first:])
			e.out = append(append(e.out[:first], '#'), sum[:]...)
		}
	}
	e.out = append(e.out, ']')
	return err
}

// descend follows ignored paths into a key or index, and reports whether one of them ends there.
func descend[T string | []byte](paths []string, name T) (below []string, ends bool) {
	for _, path := range paths {
		head, rest, more := strings.Cut(path, ".")
		switch {
		case head != string(name) && head != "*":
		case more:
			below = append(below, rest)
		default:
			ends = true
		}
	}
	return below, ends
}
