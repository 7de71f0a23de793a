package fingerprint

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// An object longer than this is replaced by its hash, so that sorting the objects around it does
// not copy it again at every level.
const longObject = 1024

// canonical writes JSON in a form that is the same for equal values, without building a tree.
type canonical struct {
	scanner
	out, scratch []byte
	members      []member // of every open object, innermost last
	// depthLeft is how many more levels may open.
	depthLeft int
}

// member is the span of a name and its value. An ignored one has only its name, which may still be a duplicate.
type member struct {
	start, named, end int
}

// appendJSON refuses duplicate keys, on which parsers disagree.
func (c *canonical) appendJSON(out, content []byte, rules *Rules) ([]byte, error) {
	c.rest, c.out, c.members, c.depthLeft = bytes.TrimPrefix(content, []byte("\ufeff")), out, c.members[:0], rules.MaxDepth
	err := c.value(rules.IgnoreBody)
	if c.peek(); err == nil && len(c.rest) > 0 {
		err = errMalformed
	}
	c.rest = nil
	return c.out, err
}

// value writes the next value. ignore holds the paths to leave out below it.
func (c *canonical) value(ignore []string) (err error) {
	switch kind := c.peek(); {
	case kind == '{' || kind == '[':
		if c.rest, c.depthLeft = c.rest[1:], c.depthLeft-1; c.depthLeft < 0 {
			return payload.ErrTooDeep
		} else if kind == '{' {
			err = c.object(ignore)
		} else {
			err = c.array(ignore)
		}
		c.depthLeft++
		return err
	case kind == '"':
		content, ok := c.text()
		if !ok {
			return errMalformed
		}
		c.out = appendText(append(c.out, '"'), content)
	case kind >= 'f' && (c.word("true") || c.word("false") || c.word("null")):
		c.out = append(c.out, kind)
	default:
		written, ok := c.number()
		if !ok {
			return errMalformed
		}
		c.out = appendNumber(c.out, string(written))
	}
	return nil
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

func (c *canonical) array(ignore []string) error {
	c.out = append(c.out, '[')
	for i := 0; !c.take(']'); i++ {
		if i > 0 && !c.take(',') {
			return errMalformed
		}
		var below []string
		var skip bool
		if len(ignore) > 0 {
			below, skip = descend(ignore, strconv.Itoa(i))
		}
		start := len(c.out)
		if err := c.value(below); err != nil {
			return err
		}
		if skip {
			c.out = append(c.out[:start], '_') // keeps the later items at their indexes
		}
	}
	c.out = append(c.out, ']')
	return nil
}

func (c *canonical) object(ignore []string) error {
	start, first := len(c.out), len(c.members)
	for !c.take('}') {
		if len(c.members) > first && !c.take(',') {
			return errMalformed
		}
		name, ok := c.text()
		if !ok || !c.take(':') {
			return errMalformed
		}
		var below []string
		var skip bool
		if len(ignore) > 0 {
			below, skip = descend(ignore, string(name))
		}
		m := member{start: len(c.out)}
		c.out = appendText(append(c.out, ':'), name)
		m.named = len(c.out)
		if err := c.value(below); err != nil {
			return err
		}
		if skip {
			c.out = c.out[:m.named]
		}
		m.end = len(c.out)
		c.members = append(c.members, m)
	}
	members, out := c.members[first:], c.out
	order := func(a, b member) int { return bytes.Compare(out[a.start:a.named], out[b.start:b.named]) }
	slices.SortFunc(members, order)
	c.scratch, c.members = c.scratch[:0], c.members[:first]
	for i, m := range members {
		if i > 0 && order(members[i-1], m) == 0 {
			return errMalformed
		} else if m.end > m.named {
			c.scratch = append(c.scratch, out[m.start:m.end]...)
		}
	}
	if len(c.scratch) > longObject {
		c.out = appendDigest(append(out[:start], '#'), c.scratch)
	} else {
		c.out = append(append(append(out[:start], '{'), c.scratch...), '}')
	}
	return nil
}

// descend follows ignored paths into a key or index, and reports whether one of them ends there.
func descend(paths []string, name string) (below []string, ends bool) {
	for _, path := range paths {
		head, rest, more := strings.Cut(path, ".")
		switch {
		case head != name && head != "*":
		case more:
			below = append(below, rest)
		default:
			ends = true
		}
	}
	return below, ends
}
