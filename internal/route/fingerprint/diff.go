package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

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

const longestShown = 120

// Differences lists, by place, what makes two fingerprints differ. It is empty only if they are equal.
func Differences(was, now Subject, rules *Rules) (found []Difference) {
	headWas, bodyWas := splitAtBody(Flatten(was, rules))
	headNow, bodyNow := splitAtBody(Flatten(now, rules))
	if !bytes.Equal(canonicalBody(was, rules), canonicalBody(now, rules)) {
		found = compareFields(bodyWas, bodyNow)
		if found == nil { // no field has the difference, as when the parts of a multipart body change their order
			found = []Difference{NewDifference("body", showDigest(was.Body.Content), showDigest(now.Body.Content))}
		}
	}
	return append(found, compareFields(headWas, headNow)...)
}

func splitAtBody(fields []Field) (head, body []Field) {
	start := slices.IndexFunc(fields, Field.InBody)
	if start < 0 {
		return fields, nil
	}
	return fields[:start], fields[start:]
}

func canonicalBody(s Subject, rules *Rules) []byte {
	var e encoder
	if err := e.body(s.Body, rules); err != nil {
		return s.Body.Content
	}
	return e.out
}

// placeValue is what a request has at one place. It is shown as it was written, and compared in its canonical form.
type placeValue struct {
	shown     string
	canonical []byte
}

func compareFields(was, now []Field) (found []Difference) {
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
func byPlace(fields []Field) map[string]placeValue {
	joined := map[string]placeValue{}
	for _, f := range fields {
		if f.Kind == Order {
			continue
		}
		v, repeated := joined[f.Place]
		if len(v.shown) > 1<<10 { // bounds the text of a name that is repeated very often
			sum := sha256.Sum256([]byte(v.shown))
			v.shown = fmt.Sprintf("[%x]", sum[:8])
		}
		if repeated {
			v.shown += ", "
		}
		if f.Undeclared && f.Kind != Digest { // a credential in it may have escaped the caller's scrubber
			v.shown += showDigest([]byte(f.Value))
		} else {
			v.shown += f.String()
		}
		if f.Kind == Number {
			v.canonical = appendNumber(v.canonical, f.Value)
		} else {
			v.canonical = appendText(append(v.canonical, byte(f.Kind)), f.Value)
		}
		joined[f.Place] = v
	}
	return joined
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
