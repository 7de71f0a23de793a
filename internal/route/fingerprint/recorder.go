package fingerprint

import (
	"crypto/sha256"
	"fmt"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

const (
	// A longer text is recorded as its digest.
	longestText = 16 << 10
	// A field weighs its place, its text and fieldWeight. A container whose fields weigh more than maxWeight,
	// or that has a longer place than longestPlace, is recorded as its digest.
	fieldWeight, maxWeight, longestPlace = 64, 1 << 20, 1 << 10
	longestNumber                        = 64
)

// recorder collects fields. Their texts share one buffer, so that a request takes few allocations.
type recorder struct {
	spans       []span
	texts       []byte
	weight      int
	place, path []byte // of the value that is being read
	maxDepth    int    // of JSON
	nesting     int    // how many documents lie around the value
	undeclared  bool
	mailHeader  bool
}

// span is a field whose texts end at these offsets. Its place begins where the previous value ends.
type span struct {
	placeEnd, pathEnd, valueEnd int
	kind                        Kind
	undeclared, mailHeader      bool
}

type checkpoint struct{ spans, texts, weight int }

func (r *recorder) checkpoint() checkpoint { return checkpoint{len(r.spans), len(r.texts), r.weight} }

func (r *recorder) rollBack(to checkpoint) {
	r.spans, r.texts, r.weight = r.spans[:to.spans], r.texts[:to.texts], to.weight
}

func (r *recorder) isFullSince(start checkpoint) bool { return r.weight-start.weight > maxWeight }

// position is the lengths of a place and of its path.
type position struct{ place, path int }

func (r *recorder) position() position { return position{len(r.place), len(r.path)} }

func (r *recorder) leave(parent position) {
	r.place, r.path = r.place[:parent.place], r.path[:parent.path]
}

// enter moves to a key or an index of JSON.
func (r *recorder) enter(name []byte, isIndex bool) (parent position) {
	parent = r.position()
	name = name[:min(len(name), longestPlace)]
	r.place = append(append(r.place, '.'), name...)
	if isIndex {
		r.path = append(append(append(r.path, '['), name...), ']')
		return parent
	}
	r.path = append(r.path, '.')
	for _, c := range name {
		switch c { // in a path these begin a name and an index
		case '.':
			r.path = append(r.path, '\\')
		case '[':
			c = '{'
		}
		r.path = append(r.path, c)
	}
	return parent
}

// siblings counts the names below one parent, in a format that may repeat them.
type siblings map[string]int

// enterNext moves to the next value of a name.
func (r *recorder) enterNext(name string, seen siblings) (parent position) {
	parent = r.enter([]byte(name), false)
	r.appendOccurrence(name, seen)
	return parent
}

func (r *recorder) appendOccurrence(name string, seen siblings) {
	r.path = append(strconv.AppendInt(append(r.path, '['), int64(seen[name]), 10), ']')
	seen[name]++
}

func (r *recorder) add(kind Kind, value []byte) {
	if len(r.place) > longestPlace {
		r.weight += maxWeight + 1
		return
	}
	r.weight += fieldWeight + len(r.place)
	if kind == Text { // a number's length depends on its spelling, and equal bodies must weigh the same
		r.weight += len(value)
	}
	start := len(r.texts)
	r.texts = append(append(append(r.texts, r.place...), r.path...), value...)
	placeEnd := start + len(r.place)
	r.spans = append(r.spans, span{placeEnd, placeEnd + len(r.path), len(r.texts), kind, r.undeclared, r.mailHeader})
}

func (r *recorder) digest(content []byte) {
	sum := sha256.Sum256(content)
	r.addDigest(int64(len(content)), sum[:])
}

func (r *recorder) addDigest(size int64, sum []byte) {
	r.add(Digest, fmt.Appendf(nil, "%d bytes with the digest %x", size, sum))
}

// plain records a text without looking into it.
func (r *recorder) plain(text []byte) {
	if len(text) > longestText {
		r.digest(text)
	} else {
		r.add(Text, text)
	}
}

// literal records true, false or null, given its first letter.
func (r *recorder) literal(first byte) {
	switch first {
	case 't':
		r.add(Boolean, []byte("true"))
	case 'f':
		r.add(Boolean, []byte("false"))
	default:
		r.add(Empty, []byte("null"))
	}
}

// number shortens a long number before it judges its length, so that equal numbers are recorded as one kind.
func (r *recorder) number(written []byte) {
	if len(written) <= longestNumber {
		r.add(Number, written)
		return
	}
	d, ok := payload.ParseDecimal(string(written))
	switch {
	case !ok || len(d.Digits) > longestNumber:
		r.digest(appendNumber(nil, string(written)))
	case d.Negative:
		r.add(Number, fmt.Appendf(nil, "-%se%d", d.Digits, d.Exponent))
	case d.Digits == "":
		r.add(Number, []byte("0"))
	default:
		r.add(Number, fmt.Appendf(nil, "%se%d", d.Digits, d.Exponent))
	}
}

// appendFields copies what was recorded, so the fields keep neither the recorder nor the request alive.
func (r *recorder) appendFields(fields []Field) []Field {
	texts, start := string(r.texts), 0
	for _, s := range r.spans {
		fields = append(fields, Field{
			Place: texts[start:s.placeEnd], Path: texts[s.placeEnd:s.pathEnd], Value: texts[s.pathEnd:s.valueEnd],
			Kind: s.kind, Undeclared: s.undeclared, MailHeader: s.mailHeader,
		})
		start = s.valueEnd
	}
	return fields
}
