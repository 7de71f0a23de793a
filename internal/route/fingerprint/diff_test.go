package fingerprint_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestDifferencesNameWhatTheFingerprintSees(t *testing.T) {
	rules := &fingerprint.Rules{IgnoreQuery: []string{"nonce"}, IgnoreBody: []string{"meta.at"}, MaxDepth: 10}
	subject := func(query, body string) fingerprint.Subject {
		return fingerprint.Subject{Request: &wire.Request{Method: "POST", Target: "/?" + query}, Body: payload.Body{Kind: payload.JSON, Content: []byte(body)}}
	}
	long := strings.Repeat("x", 500)
	for _, c := range []struct{ was, now, want string }{
		{`{"a":1,"meta":{"at":1}}`, `{"meta":{"at":2},"a":1.0}`, `[]`},
		{`{"a":9007199254740993}`, `{"a":9007199254740992}`, `[body.a was 9007199254740993 and is now 9007199254740992]`},
		{`{"a":1}`, `{"a":"1"}`, `[body.a was 1 and is now "1"]`},
		{`{"a":[]}`, `{"a":[null]}`, `[body.a was [] and is now absent body.a.0 was absent and is now null]`},
		{`"` + long + `a"`, `"` + long + `b"`, `[body was …` + long[:30] + `a" and is now …` + long[:30] + `b"]`},
	} {
		if got := fmt.Sprint(fingerprint.Differences(subject("nonce=1&q=a+b", c.was), subject("q=a%20b&nonce=2", c.now), rules)); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
	got := fmt.Sprint(fingerprint.Differences(subject("q=1", `{"hush`), subject("q=1&q=2", `{"hush"`), rules))
	if strings.Contains(got, "hush") || !strings.Contains(got, "7 bytes") || !strings.Contains(got, `query.q was "1" and is now "1", "2"`) {
		t.Errorf("got %s", got)
	}
}

func TestDifferencesAreEmptyOnlyIfTheFingerprintsAreEqual(t *testing.T) {
	var subjects []fingerprint.Subject
	many := strings.Repeat("1,", 21_000)
	for contentType, bodies := range map[string][]string{
		jsonType:  {``, `{"a":{"b":1}}`, `{"a.b":1}`, `{"a.b":1.0}`, `{"0":1}`, `[1]`, `{"a":"1"}`, `{"a`, "[" + many + "1]", "[" + many + "1.0]"},
		formType:  {"a=1", "a=%31", "a=1&a=2", "a=2&a=1"},
		partsType: {formPart("a", "1") + "--b--", formPart("a", "1") + formPart("b", "2") + "--b--", formPart("b", "2") + formPart("a", "1") + "--b--"},
	} {
		for _, text := range bodies {
			req := &wire.Request{Method: "POST", Target: "/", Header: wire.Header{{Name: "Content-Type", Value: contentType}}}
			body, _ := payload.Of(req.Header, []byte(text), 1<<20)
			subjects = append(subjects, fingerprint.Subject{Request: req, Body: body})
		}
	}
	rules := &fingerprint.Rules{MaxDepth: maxDepth}
	for i, a := range subjects {
		for _, b := range subjects[i:] {
			sumA, _ := fingerprint.Of(a.Request, a.Path, a.Body, rules)
			sumB, _ := fingerprint.Of(b.Request, b.Path, b.Body, rules)
			if found := fingerprint.Differences(a, b, rules); (sumA == sumB) != (len(found) == 0) {
				t.Errorf("%.40q and %.40q: equal fingerprints is %v, and the differences are %v", a.Body.Content, b.Body.Content, sumA == sumB, found)
			}
		}
	}
}
