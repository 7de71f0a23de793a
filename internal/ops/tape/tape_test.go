package tape

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func har(entries ...string) []byte {
	return []byte(`{"log": {"entries": [` + strings.Join(entries, ",") + `]}}`)
}

func TestATapePastALimitIsRefusedInOneLine(t *testing.T) {
	const tooManyItems = "more than 4000000 headers and other list items"
	for name, tc := range map[string][2]string{
		"entries":     {strings.Repeat("{},", 100_000) + "{}", "more than 100000 entries"},
		"cookies":     {`{"request": {"cookies": [` + strings.Repeat("{},", 4_000_000) + "{}]}}", tooManyItems},
		"line breaks": {`{"request": {"headers": [{"name": "a", "value": "` + strings.Repeat(`\n`, 4_000_000) + `"}]}}`, tooManyItems},
	} {
		if _, err := parse(har(tc[0])); err == nil || !strings.Contains(err.Error(), tc[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave %.300v, want %q", name, err, tc[1])
		}
	}
}

// longTape has 1,000 entries of each kind, which is more than a call is ever compared with. An answer is its kind and number.
func longTape() *Tape {
	var entries []string
	for i := range 1000 {
		add := func(kind, path, header, value, body string) {
			number := strings.NewReplacer("#", fmt.Sprint(i))
			entries = append(entries, number.Replace(fmt.Sprintf(
				`{"request": {"method": "POST", "url": "https://a.example%s", "headers": [{"name": %q, "value": %q}], "postData": {"mimeType": "application/json", "text": %q}},
				"response": {"status": 200, "content": {"text": "%s #"}}}`, path, header, value, body, kind)))
		}
		add("body", "/orders", "Accept", "*/*", `{"n": #, "at": 1}`)
		add("target", "/files", "Range", "bytes=#-", `{}`)
		add("key", "/polls", "Idempotency-Key", "k#", `{}`)
		add("path", "/bot[hidden]/chats/#", "Accept", "*/*", `{}`)
		add("hidden", "/exported", "Authorization", "[hidden]", `{"n": #, "echo": "[hidden]"}`)
		add("literal", "/saved", "Authorization", "Bearer "+token, `{"n": #, "echo": "`+token+`"}`)
	}
	return must(parse(har(entries...)))
}

const token = "0123456789abcdefghij"

func policyOf(routeSettings string) *policy.Policy {
	text := "upstreams: {api: {url: 'https://a.example'}}\nroutes: [{name: order, match: POST /orders, " + routeSettings + "}]"
	return must(policy.Compile(must(config.Parse("", []byte(text))), policy.Environment{}))
}

// play gives the answer's body, or the refusal.
func play(tape *Tape, p *policy.Policy, path, header, value, body string) string {
	var matched *policy.Call
	if path == "/orders" {
		matched = &policy.Call{Route: p.Routes[0]}
	}
	request := &wire.Request{Method: "POST", Target: path, Header: wire.Header{{Name: "Content-Type", Value: "application/json"}, {Name: header, Value: value}}, Body: []byte(body)}
	result, err := tape.Play(p, Call{Origin: p.Upstreams()[0].Origin, Request: request, Rules: p.RulesFor(matched, p.Upstreams())})
	if err != nil {
		return err.Error()
	}
	return string(result.Answer.Body)
}

func TestACallFindsItsEntryFarAlongATape(t *testing.T) {
	tape, p := longTape(), policyOf("")
	for _, tc := range [][5]string{
		{"/orders", "Accept", "*/*", `{"at":1,"n":999}`, "body 999"},
		{"/files", "Range", "bytes=998-", `{}`, "target 998"},
		{"/files", "Range", "bytes=1000-", `{}`, "header.range was"},
		{"/files", "Accept", "*/*", `{}`, "target 0"},
		{"/polls", "Idempotency-Key", "k997", `{}`, "key 997"},
		{"/polls", "Idempotency-Key", "other", `{}`, "key 0"},
		{"/polls", "Idempotency-Key", "other", `{}`, "key 1"},
		{"/bot12:abc/chats/996", "Accept", "*/*", `{}`, "path 996"},
		{"/other/chats/996", "Accept", "*/*", `{}`, "not on the tape"},
		{"/bot[hidden]/chats/996x", "Accept", "*/*", `{}`, "The nearest is entry 5980,"},
		{"/exported", "Authorization", "Bearer " + token, `{"n": 995, "echo": "` + token + `"}`, "hidden 995"},
		{"/saved", "Authorization", "Bearer " + token, `{"n": 994, "echo": "` + token + `"}`, "literal 994"},
		{"/saved", "Authorization", "Bearer " + token, `{"n": 994, "echo": "other"}`, "not on the tape"},
	} {
		if got := play(tape, p, tc[0], tc[1], tc[2], tc[3]); !strings.Contains(got, tc[4]) {
			t.Errorf("%q got %q", tc, got)
		}
	}
}

func TestATapeFollowsTheRulesOfAReloadedConfig(t *testing.T) {
	tape := longTape()
	for _, tc := range [][2]string{{"", "not on the tape"}, {"fingerprint: {ignore: [body.at]}", "body 999"}, {"", "not on the tape"}} {
		if got := play(tape, policyOf(tc[0]), "/orders", "Accept", "*/*", `{"n": 999, "at": 2}`); !strings.Contains(got, tc[1]) {
			t.Errorf("under %q it got %q", tc[0], got)
		}
	}
}
