package fingerprint_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func subjectWith(contentType, text string) fingerprint.Subject {
	req := &wire.Request{Method: "POST", Target: "/", Header: wire.Header{{Name: "Content-Type", Value: contentType}}}
	body, _ := payload.Of(req.Header, []byte(text), 1<<30)
	return fingerprint.Subject{Request: req, Body: body}
}

func encodedMail(text string) string {
	return `{"raw":"` + base64.RawURLEncoding.EncodeToString([]byte("To: a@example.org\r\nSubject: Hi\r\n\r\n"+text)) + `"}`
}

func TestFlatten(t *testing.T) {
	rules := &fingerprint.Rules{IgnoreBody: []string{"skip", "payload.skip"}, MaxDepth: maxDepth}
	for _, c := range []struct{ contentType, body, want string }{
		{jsonType, `{"a":[1,{"7":null}],"skip":2}`, `body.a[0]=1 body.a[1].7=null`},
		{"text/plain", `{"a":"{\"b\":true}","skip":2}`, `body.a.b=true`},
		{"text/plain", `Two words`, `body="Two words"`},
		{formType, `items[0][price]=5&skip=1&A.entry.1.Name=x`, `body.A.entry[1].Name[0]="x" body.items[0].price[0]="5"`},
		{formType, `payload={"text":"a+b","skip":1}`, `body.payload[0].text="a b"`},
		{formType, `<n:a xmlns:n="u" n:id="1"><b>x</b><b>y</b></n:a>`, `body.a[0].@id="1" body.a[0].b[0]="x" body.a[0].b[1]="y"`},
		{partsType, formPart("a", `{"b":1}`) + formPart("skip", "2") + "--b--", `body.a[0].b=1`},
		{jsonType, encodedMail("Text"), `body.raw.subject[0]="Hi" body.raw.to[0]="a@example.org" body.raw.text[0]="Text"`},
		{jsonType, `{"note":"To: do\nSubject: maths\n\nPage 4"}`, `body.note="To: do\nSubject: maths\n\nPage 4"`},
	} {
		var got []string
		for _, f := range fingerprint.Flatten(subjectWith(c.contentType, c.body), rules) {
			if f.InBody() && f.Kind != fingerprint.Order {
				got = append(got, f.Path+"="+f.String())
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}

// Callers scrub a body before they ask for its differences, and a scrubber cannot see into base64.
func TestDifferencesNameAnUndeclaredFieldWithoutShowingIt(t *testing.T) {
	was, now := subjectWith(jsonType, encodedMail("hush1")), subjectWith(jsonType, encodedMail("hush2"))
	got := fmt.Sprint(fingerprint.Differences(was, now, &fingerprint.Rules{MaxDepth: maxDepth}))
	if strings.Contains(got, "hush") || !strings.HasPrefix(got, "[body.raw.text was 5 bytes") {
		t.Errorf("got %s", got)
	}
}

func FuzzFormText(f *testing.F) {
	f.Add("a+b%20%2B%zz%4")
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ReplaceAll(value, "&", "")
		want, _ := payload.FormGet("a="+value, "a")
		if got := string(payload.DecodeFormText([]byte(value))); got != want {
			t.Fatalf("%q: the flattener reads %q, and the fingerprint %q", value, got, want)
		}
	})
}
