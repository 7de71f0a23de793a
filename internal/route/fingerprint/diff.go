package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Subject is a request with its cleaned path and its decoded body.
type Subject struct {
	Request *wire.Request
	Path    wire.Path
	Body    payload.Body
}

// Difference is a place, such as body.items.0.sku, at which two requests differ. A value that is absent is "".
type Difference struct {
	Place string `json:"place" xml:"place"`
	Was   string `json:"was" xml:"was"`
	Now   string `json:"now" xml:"now"`
	// Why is set on a possible duplicate, and says why this difference does not make the call a new one.
	Why string `json:"why,omitempty" xml:"why,omitempty"`
}

// NewDifference cuts long values down to the part in which they differ.
func NewDifference(place, was, now string) Difference {
	from := sharedStart(was, now)
	return Difference{Place: excerpt(place, 0), Was: excerpt(was, from), Now: excerpt(now, from)}
}

func (d Difference) String() string {
	return fmt.Sprintf("%s was %s and is now %s", d.Place, cmp.Or(d.Was, "absent"), cmp.Or(d.Now, "absent"))
}

const (
	// A body with more fields than this, or with a longer place, is reported as a whole.
	maxRecordedFields, maxPlaceLength = 20_000, 1 << 10
	longestShown                      = 120
)

// field is one value in a request. It is shown as it was written, and compared in its canonical form.
type field struct {
	place, shown string
	canonical    []byte
}

// recorder lists the fields that an encoder writes. It is off while a fingerprint is taken.
type recorder struct {
	recording bool
	fields    []field
	place     []byte // of the JSON value that is being written
}

// record must be called only while recording. It stops the recording of a body that exceeds the limits.
func (r *recorder) record(place, shown string, canonical []byte) {
	r.fields = append(r.fields, field{place, shown, bytes.Clone(canonical)})
	r.recording = !strings.HasPrefix(place, "body") || len(r.fields) <= maxRecordedFields && len(place) <= maxPlaceLength
}

// Differences lists, by place, what makes two fingerprints differ. It is empty only if they are equal.
func Differences(was, now Subject, rules *Rules) (found []Difference) {
	headWas, bodyWas := flatten(was, rules)
	headNow, bodyNow := flatten(now, rules)
	if !bytes.Equal(bodyWas.out, bodyNow.out) {
		found = compareFields(bodyWas.fields, bodyNow.fields)
		if found == nil { // no field has the difference, as when the parts of a multipart body change their order
			found = []Difference{NewDifference("body", showDigest(was.Body.Content), showDigest(now.Body.Content))}
		}
	}
	return append(found, compareFields(headWas.fields, headNow.fields)...)
}

// flatten encodes a request's head and its body, and records their fields.
func flatten(s Subject, rules *Rules) (head, body encoder) {
	head.recording, body.recording = true, true
	head.head(s.Request, s.Path, rules)
	if err := body.body(s.Body, rules); err != nil {
		body.out, body.recording = s.Body.Content, false
	}
	if !body.recording { // its text is not shown, because a credential in it could not be picked out
		body.fields = []field{{"body", showDigest(s.Body.Content), body.out}}
	}
	return head, body
}

func compareFields(was, now []field) (found []Difference) {
	before, after := byPlace(was), byPlace(now)
	places := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(places)
	for _, place := range slices.Compact(places) {
		if a, b := before[place], after[place]; !bytes.Equal(a.canonical, b.canonical) {
			found = append(found, NewDifference(place, a.shown, b.shown))
		}
	}
	return found
}

// byPlace joins the values of a repeated name.
func byPlace(fields []field) map[string]field {
	joined := map[string]field{}
	for _, f := range fields {
		if earlier, ok := joined[f.place]; ok {
			if len(earlier.shown) > 1<<10 { // bounds the text of a name that is repeated very often
				sum := sha256.Sum256([]byte(earlier.shown))
				earlier.shown = fmt.Sprintf("[%x]", sum[:8])
			}
			f.shown, f.canonical = earlier.shown+", "+f.shown, append(earlier.canonical, f.canonical...)
		}
		joined[f.place] = f
	}
	return joined
}

func showParam(p payload.Param) string {
	if p.Bare {
		return "there with no value"
	}
	return strconv.Quote(p.Value)
}

func showScalar(source []byte) string {
	if text, err := jsontext.AppendUnquote(nil, source); err == nil {
		return strconv.Quote(string(text))
	}
	return string(source)
}

func showPart(content []byte) string {
	if utf8.Valid(content) && len(content) < 1<<10 {
		return strconv.Quote(string(content))
	}
	return showDigest(content)
}

func showDigest(content []byte) string {
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%d bytes with the digest %x", len(content), sum[:8])
}

// sharedStart is where an excerpt must begin to show the difference between two long texts.
func sharedStart(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	if n < longestShown/2 || max(len(a), len(b)) <= longestShown {
		return 0
	}
	return n - longestShown/4
}

func excerpt(text string, from int) string {
	out := strings.ToValidUTF8(text[from:min(len(text), from+longestShown)], "")
	if from > 0 {
		out = "…" + out
	}
	if from+longestShown < len(text) {
		out += "…"
	}
	return out
}
