package policy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// A config is refused or can be used, and a BOM and CRLF change neither.
func FuzzConfig(f *testing.F) {
	f.Add(base + "    key: [request.body.a]\n    ttl: 1d 2h\n    undo: &u {request: 'DELETE /x/${response.body.id}'}\nlimits: {request_body: 1.5MiB}\n")
	f.Add(base + "    approval: {when: request.body.a > 1}\n    defer: yes\n    lock: ${run}\n  - <<: {name: b}\n    match: '* /{x...}'\n")
	f.Add("upstreams: {a: {protocol: mcp}}\nroutes: [{name: r, match: tool x*, before: {tool: y, arguments: {a: [1]}}}]\n")
	for _, name := range config.Profiles() {
		f.Add("upstreams: {a: {profile: " + name + ", url: 'http://a.test'}}\n")
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := tryCompile(text)
		if utf8.ValidString(text) && !strings.ContainsAny(text, "\r\ufeff") {
			if _, saved := tryCompile("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")); fmt.Sprint(saved) != fmt.Sprint(err) {
				t.Fatalf("it gives %v, and with a BOM and CRLF %v", err, saved)
			}
		}
		if err != nil {
			return
		}
		request := &wire.Request{Method: "POST", Target: "/v1/orders/rush", Header: jsonHeader(), Body: []byte(`{"a":2}`)}
		for _, call := range policy.Candidates(p.Upstreams(), request) {
			if chosen, _ := policy.Choose([]*policy.Call{call}, wire.Position{Run: "run", Step: "step"}); chosen != nil {
				_, _ = chosen.Fingerprint()
				_, _ = chosen.BusinessKey()
			}
		}
	})
}

// Whatever the template and the answer, an undo keeps its host, its segments and valid JSON.
func FuzzTemplates(f *testing.F) {
	f.Add("${response.body.v}", `{"v":"../a?b=c&d#\"é"}`)
	f.Add(`$${x} ${{"a": "}"}.a}-${response.body.v[0] > 1}`, `{"v":[1.50e300,123456789012345678901234567890]}`)
	f.Add("${json(response.body.v)}", `{"v":"{\"a\":-0.0}"}`)
	f.Fuzz(func(t *testing.T, template, answer string) {
		quoted := func(text string) []byte {
			out, _ := json.Marshal(text)
			return out
		}
		p, err := tryCompile(fmt.Sprintf("%s    undo: {request: %s, body: [%s]}", base, quoted("POST /x/${response.body.v}/y?q="+template), quoted(template)))
		if err != nil {
			return
		}
		req, err := undoOf(choose(t, p, "POST /v1/orders/rush", `{}`), answer)
		if err != nil {
			return
		}
		target, err := url.ParseRequestURI(req.Target)
		if err != nil || target.Host != "" || strings.Count(req.Path(), "/") != 4 || strings.ContainsAny(req.Target, " #") || !json.Valid(req.Body) || !bytes.HasPrefix(req.Body, []byte("[")) {
			t.Fatalf("the undo is %s with %s (%v)", req.Target, req.Body, err)
		}
	})
}
