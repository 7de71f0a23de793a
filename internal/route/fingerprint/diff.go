package fingerprint

import (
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

// Subject is what a fingerprint is taken of.
type Subject struct {
	Request *wire.Request
	Path    wire.Path
	Body    payload.Body
}

// Difference is a place, such as body.items.0.sku, at which two requests differ. A value that is absent is "".
type Difference struct {
	Place string `json:"place"`
	Was   string `json:"was"`
	Now   string `json:"now"`
}

// NewDifference cuts long values down to the part in which they differ.
func NewDifference(place, was, now string) Difference {
	from := sharedStart(was, now)
	return Difference{excerpt(place, 0), excerpt(was, from), excerpt(now, from)}
}

func (d Difference) String() string {
	return fmt.Sprintf("%s was %s and is now %s", d.Place, cmp.Or(d.Was, "absent"), cmp.Or(d.Now, "absent"))
}

const (
	// maxPlaces bounds the work on one body. One with more is compared whole.
	maxPlaces    = 20_000
	longestShown = 120
)

// Differences lists, by place, what makes two fingerprints differ. Long values are cut short.
func Differences(was, now Subject, rules *Rules) (found []Difference) {
	before, after := placesOf(was, rules), placesOf(now, rules)
	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if a, b := before[name], after[name]; a.same != b.same {
			found = append(found, NewDifference(name, a.shown, b.shown))
		}
	}
	return found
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

// value is one that is shown as it was written, and compared in its canonical form.
type value struct{ shown, same string }

type places map[string]value

func (p places) add(name, text string) {
	if earlier, ok := p[name]; ok {
		if len(earlier.shown) > 1<<10 { // a name that is repeated without end
			sum := sha256.Sum256([]byte(earlier.shown))
			earlier.shown = fmt.Sprintf("[%x]", sum[:8])
		}
		text = earlier.shown + ", " + text
	}
	p[name] = value{text, text}
}

func (p places) addParams(prefix, encoded string, ignore []string) {
	for param := range payload.Params(encoded) {
		switch {
		case slices.Contains(ignore, param.Name):
		case param.Bare:
			p.add(prefix+param.Name, "there with no value")
		default:
			p.add(prefix+param.Name, strconv.Quote(param.Value))
		}
	}
}

func placesOf(s Subject, rules *Rules) places {
	p := places{}
	p.add("method", strings.ToUpper(s.Request.Method))
	p.add("path", s.Path.String())
	p.addParams("query.", s.Request.Query(), rules.IgnoreQuery)
	for _, name := range rules.Headers {
		for _, v := range s.Request.Header.Values(name) {
			p.add("header."+name, strconv.Quote(v))
		}
	}
	maps.Copy(p, bodyPlaces(s.Body, rules))
	return p
}

func bodyPlaces(body payload.Body, rules *Rules) places {
	p := places{}
	switch {
	case len(body.Content) == 0:
		return p
	case body.Kind == payload.JSON:
		if payload.ReadJSON(body.Content, func(dec *jsontext.Decoder) error { return p.addJSON(dec, "body", rules.IgnoreBody, rules.MaxDepth) }) == nil {
			return p
		}
	case body.Kind == payload.Form && strings.Count(string(body.Content), "&") < maxPlaces:
		p.addParams("body.", string(body.Content), rules.IgnoreBody)
		return p
	case body.Kind == payload.Multipart:
		if parts, err := body.Parts(); err == nil {
			for _, part := range parts {
				if !slices.Contains(rules.IgnoreBody, part.Name) {
					p.addPart(part, rules)
				}
			}
			return p
		}
	}
	// Its text is not shown, since a credential in it could not be picked out.
	sum := sha256.Sum256(body.Content)
	p = places{}
	p.add("body", fmt.Sprintf("%d bytes with the digest %x", len(body.Content), sum[:8]))
	return p
}

func (p places) addPart(part payload.Part, rules *Rules) {
	at, fields := "body."+part.Name, places{}
	if inner := rules.inPart(part); inner != nil {
		read := func(dec *jsontext.Decoder) error {
			return fields.addJSON(dec, strings.TrimSuffix(at, "."), inner.IgnoreBody, inner.MaxDepth)
		}
		if payload.ReadJSON(part.Content, read) == nil {
			maps.Copy(p, fields)
			return
		}
	}
	p.add(at, describe(part.Content))
}

func describe(content []byte) string {
	if utf8.Valid(content) && len(content) < 1<<10 {
		return strconv.Quote(string(content))
	}
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%d bytes with the digest %x", len(content), sum[:8])
}

func (p places) addJSON(dec *jsontext.Decoder, at string, ignore []string, depth int) error {
	if depth < 0 || len(p) > maxPlaces || len(at) > 1<<10 {
		return payload.ErrTooDeep
	}
	token, err := dec.ReadToken()
	if err != nil {
		return err
	}
	switch kind, text := token.Kind(), token.String(); kind {
	case '"':
		p.add(at, strconv.Quote(text))
	case '0':
		if exact, ok := payload.ParseDecimal(text); ok {
			p[at] = value{text, fmt.Sprint(exact)}
		} else {
			p.add(at, text)
		}
	case '{':
		return p.addMembers(dec, at, '}', ignore, depth)
	case '[':
		return p.addMembers(dec, at, ']', ignore, depth)
	default:
		p.add(at, text)
	}
	return nil
}

func (p places) addMembers(dec *jsontext.Decoder, at string, end jsontext.Kind, ignore []string, depth int) (err error) {
	before := len(p)
	for i := 0; err == nil && dec.PeekKind() != end; i++ {
		name := strconv.Itoa(i)
		if end == '}' {
			token, err := dec.ReadToken()
			if err != nil {
				return err
			}
			name = token.String()
		}
		if below, skip := descend(ignore, name); skip {
			err = dec.SkipValue()
		} else {
			err = p.addJSON(dec, at+"."+name, below, depth-1)
		}
	}
	if err != nil {
		return err
	}
	if len(p) == before {
		p.add(at, map[jsontext.Kind]string{'}': "{}", ']': "[]"}[end])
	}
	_, err = dec.ReadToken()
	return err
}
