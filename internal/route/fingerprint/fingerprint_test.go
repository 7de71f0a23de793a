package fingerprint_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	jsonType  = "application/json"
	formType  = "application/x-www-form-urlencoded"
	partsType = "multipart/form-data; boundary=b"
	maxDepth  = 50
)

func of(rules fingerprint.Rules, line, contentType, body string, headers ...string) ([32]byte, error) {
	method, target, _ := strings.Cut(line, " ")
	req := &wire.Request{Method: method, Target: target, Header: wire.Header{{Name: "Content-Type", Value: contentType}}}
	for pair := range slices.Chunk(headers, 2) {
		req.Header = append(req.Header, wire.Field{Name: pair[0], Value: pair[1]})
	}
	decoded, err := payload.Of(req.Header, []byte(body), 1<<20)
	if err != nil {
		return [32]byte{}, err
	}
	path, _ := wire.CleanPath(req.Path())
	rules.MaxDepth = maxDepth
	return fingerprint.Of(req, path, decoded, &rules)
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, rules fingerprint.Rules, line, contentType, body string, headers ...string) [32]byte {
	t.Helper()
	sum, err := of(rules, line, contentType, body, headers...)
	if err != nil {
		t.Fatalf("%s %q: %v", line, body, err)
	}
	return sum
}

func ofBody(t failer, contentType, body string) [32]byte {
	t.Helper()
	return must(t, fingerprint.Rules{}, "POST /", contentType, body)
}

// areClasses checks that the members of each class share a fingerprint, which no other class has.
func areClasses(t *testing.T, hash func(string) [32]byte, classes [][]string) {
	t.Helper()
	owners := map[[32]byte]string{}
	for _, class := range classes {
		sum := hash(class[0])
		if other, taken := owners[sum]; taken {
			t.Errorf("%q and %q have one fingerprint", other, class[0])
		}
		owners[sum] = class[0]
		for _, member := range class[1:] {
			if hash(member) != sum {
				t.Errorf("%q and %q have different fingerprints", class[0], member)
			}
		}
	}
}

func TestRequestLines(t *testing.T) {
	areClasses(t, func(line string) [32]byte {
		return must(t, fingerprint.Rules{IgnoreQuery: []string{"nonce"}}, line, "", "")
	}, [][]string{
		{"POST /a/b", "post /a//b/", "POST /%61/./b?", "POST /a/b?nonce=1"}, {"PUT /a/b"}, {"POST /ab"}, {"POST /a%2Fb"}, {"POST /A/b"},
		{"POST /?a=1&b=2", "POST /?b=2&&%61=1"}, {"POST /?a=1%26b=2"}, {"POST /?a=2&b=1"}, {"POST /?a=1&a=2"}, {"POST /?a=2&a=1"},
		{"POST /?a"}, {"POST /?a="}, {"POST /a"}, {"POST /?a=+", "POST /?a=%20"}, {"POST /?a=%2B"},
	})
}

func TestJSON(t *testing.T) {
	areClasses(t, func(body string) [32]byte { return ofBody(t, jsonType, body) }, [][]string{
		{`1`, `1.0`, `10e-1`, `0.1E+1`, "\ufeff 1\r\n"}, {`-1`}, {`10`}, {`0`, `-0`, `0.0e5`}, {`"1"`}, {`[1]`}, {`1 1`},
		{`9007199254740993`}, {`9007199254740992`}, {`0.1`}, {`0.10000000000000001`}, {`1e99999999999`}, {`1e99999999998`},
		{``}, {`null`}, {`""`}, {`[]`}, {`{}`}, {`false`}, {`true`}, {`{"a":null}`}, {`[[],[]]`}, {`[[[]]]`}, {`["a","b"]`}, {`["ab"]`}, {`{"a":"b"}`},
		{`"😀/"`, `"\ud83d\uDE00\/"`}, {`"\u00e9"`}, {`"e\u0301"`}, {`"\ud800"`}, {`"\ud801"`}, {`"\ufffd"`}, {"\"\xff\""}, {"\"\xfe\""},
		{`{"a":1,"a":2}`}, {`{"a":1, "a":2}`}, {`{"a":2}`}, {`{"a":1}`},
	})
}

func TestIgnoredPartsOfJSON(t *testing.T) {
	rules := fingerprint.Rules{IgnoreBody: []string{"at", "meta.id", "items.*.at", "params.0"}}
	areClasses(t, func(body string) [32]byte { return must(t, rules, "POST /", jsonType, body) }, [][]string{
		{`{}`, `{"at":1}`, `{"at":{"deep":[2]}}`}, {`{"other":{"at":1}}`}, {`{"other":{"at":2}}`},
		{`{"meta":{"id":1,"n":1}}`, `{"meta":{"n":1,"id":2}}`}, {`{"meta":{"id":1,"n":2}}`}, {`{"id":1}`}, {`{"id":2}`},
		{`{"items":[{"at":1},{"at":2}]}`, `{"items":[{"at":3},{}]}`}, {`{"items":[{"at":1}]}`},
		{`{"params":[1,2]}`, `{"params":[9,2]}`}, {`{"params":[1,3]}`}, {`{"params":[2]}`},
	})
}

func TestMultipart(t *testing.T) {
	part := func(name, content string) string {
		return "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + content + "\r\n"
	}
	rules := fingerprint.Rules{IgnoreBody: []string{"nonce"}}
	areClasses(t, func(body string) [32]byte { return must(t, rules, "POST /", partsType, body) }, [][]string{
		{part("a", "1") + "--b--", "preamble\r\n" + part("a", "1") + "--b--\r\n", part("nonce", "7") + part("a", "1") + "--b--"},
		{part("a", "2") + "--b--"}, {part("b", "1") + "--b--"}, {part("a", "1") + part("a", "1") + "--b--"}, {part("a", "1")},
		{part("a", "1\r\n--b--not the end, one") + "--b--"}, {part("a", "1\r\n--b--not the end, two") + "--b--"},
	})
}

func TestNamedHeaders(t *testing.T) {
	rules := fingerprint.Rules{Headers: []string{"x-a", "x-b"}}
	areClasses(t, func(headers string) [32]byte { return must(t, rules, "POST /", "", "", strings.Split(headers, ":")...) }, [][]string{
		{"X-A:1", "x-a:1:X-Other:2"}, {"X-B:1"}, {"X-A:2"}, {"X-A:"}, {"X-Other:1"}, {"X-A:1:X-B:2", "X-B:2:X-A:1"}, {"X-A:1:X-A:2"},
	})
}

func TestDepthIsLimited(t *testing.T) {
	for depth, want := range map[int]error{maxDepth: nil, maxDepth + 1: payload.ErrTooDeep, 100_000: payload.ErrTooDeep} {
		if _, err := of(fingerprint.Rules{}, "POST /", jsonType, strings.Repeat(`{"a":`, depth)+"1"+strings.Repeat("}", depth)); !errors.Is(err, want) {
			t.Errorf("depth %d gave %v, want %v", depth, err, want)
		}
	}
}
