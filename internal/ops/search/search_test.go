package search

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	asJSON = "application/json"
	asForm = "application/x-www-form-urlencoded"
)

// find also checks that the sieve lets every match through.
func find(t *testing.T, contentType, body, text string) (found string, passedSieve bool) {
	t.Helper()
	request := &wire.Request{Method: "POST", Target: "/", Header: wire.Header{{Name: "Content-Type", Value: contentType}}, Body: []byte(body)}
	q := NewQuery(text)
	passedSieve, _ = q.Sift(request, nil)
	m := q.InMessages(ledger.Loaded{Request: request}, new(scrub.Scrubber), 64)
	if m == nil {
		return "", passedSieve
	} else if !passedSieve {
		t.Errorf("the sieve ruled out %q in %q", text, body)
	}
	return string(m.Kind) + " " + m.Place + " " + m.Value, passedSieve
}

func TestValuesAreFoundInEverySpelling(t *testing.T) {
	mail := base64.URLEncoding.EncodeToString([]byte("To: Ana <ana@example.com>\r\nSubject: Hi\r\n\r\npassword=\"correct-horse\""))
	for _, c := range []struct{ contentType, body, text, want string }{
		{asJSON, `{"order":1042}`, "1042", "whole request.body.order 1042"},
		{asJSON, `{"a":"ORD-1042","b":"1042"}`, " 1042 ", "whole request.body.b 1042"},
		{asJSON, `{"order":1042}`, "#1042", "whole request.body.order 1042"},
		{asJSON, `{"order":"#1042"}`, "#1042", "whole request.body.order #1042"},
		{asJSON, `{"order":"#1042"}`, "1042", "whole request.body.order #1042"},
		{asJSON, `{"a":"general","b":"#general"}`, "#general", "whole request.body.b #general"},
		{asJSON, `{"note":"order\n1042."}`, "1042", "word request.body.note order\n1042."},
		{asJSON, `{"to":"Ana\u0040Example.com"}`, "ana@example.COM", "whole request.body.to Ana@Example.com"},
		{asJSON, `{"to":"\u0061na"}`, "ana", "whole request.body.to ana"},
		{asJSON, `{"name":"M\u00fcller"}`, "MÜLLER", "whole request.body.name Müller"},
		{asJSON, `{"name":"北京市朝阳区"}`, "朝阳", "word request.body.name 北京市朝阳区"},
		{asJSON, `{"args":"{\"order\":\"A7\"}"}`, "a7", "whole request.body.args.order A7"},
		{asJSON, `{"raw":"` + mail + `"}`, "ana@example.com", "whole request.body.raw.to ana@example.com"},
		{asForm, `meta%5Bto%5D=ana%40example.com`, "ana@example.com", "whole request.body.meta[to] ana@example.com"},
		{asForm, `note=order%201042`, "1042", "word request.body.note order 1042"},
		{"text/xml", `<a><b>R&amp;D</b></a>`, "r&d", "whole request.body.a.b R&D"},
		{"text/plain", strings.Repeat("é", 99) + " 1042", "1042", "word request.body …" + strings.Repeat("é", 39) + " 1042"},

		{asJSON, `{"id":"9f1042ab"}`, "1042", ""},
		{asJSON, `{"order":1}`, "order", ""},
		{asJSON, `{"password":"hunter2"}`, "hunter2", ""},
		{asJSON, `{"password":"hunter2"}`, "hidden", ""},
		{asJSON, `{"password":"hunter2"}`, scrub.Hidden, ""},
		{asJSON, `{"note":"card 4242 4242 4242 4242 thanks"}`, "4242", ""},
		{asJSON, `{"raw":"` + mail + `"}`, "correct-horse", ""},
		{asForm, `card[cvc]=987`, "987", ""},
		{"text/xml", `<a><password>hunter2</password></a>`, "hunter2", ""},
	} {
		if got, _ := find(t, c.contentType, c.body, c.text); got != c.want {
			t.Errorf("%q in %s gave %q, want %q", c.text, c.body, got, c.want)
		}
	}
}

// The time that a search takes must not tell whether a secret begins with the text.
func TestAPartOfAWordIsNotEvenParsed(t *testing.T) {
	for _, text := range []string{"hunt", "hunter", "ter2", "nothing"} {
		if _, passed := find(t, asJSON, `{"password":"hunter2","id":"aa1b2c3d-0000-4000-8000-aaaaaaaaaaaa"}`, text); passed {
			t.Errorf("%q passed the sieve", text)
		}
	}
}

func FuzzSieve(f *testing.F) {
	f.Add("Order\t1042 <ana@example.com>", "ana@example.com")
	f.Add("a\u2028b é", "b é")
	f.Fuzz(func(t *testing.T, value, text string) {
		// These two are the only letters outside ASCII whose lower case is in it.
		if !utf8.ValidString(value+" "+text) || strings.ContainsAny(value, "\u212a\u0130") {
			return
		}
		quoted, _ := json.Marshal(map[string]string{"a": value})
		find(t, asJSON, string(quoted), text)
		find(t, asForm, "a="+url.QueryEscape(value), text)
	})
}
