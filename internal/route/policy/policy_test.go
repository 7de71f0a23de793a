package policy_test

import (
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// A line that is added to base is line 6, and a setting of its route if it is indented by four.
const base = `upstreams:
  api: {url: "http://api.example/v1"}
routes:
  - name: order
    match: POST /orders/{kind}
`

func tryCompile(text string) (*policy.Policy, error) {
	cfg, err := config.Parse("sidecar.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	return policy.Compile(cfg, policy.Environment{
		Env: map[string]string{"OPS_WEBHOOK": "https://ops.example/hook"},
		ReadFile: func(path string) (string, error) {
			if path != "token" {
				return "", fs.ErrNotExist
			}
			return "from-file", nil
		},
	})
}

func compile(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := tryCompile(text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func jsonHeader(more ...string) wire.Header {
	var h wire.Header
	for pair := range slices.Chunk(append(more, "Content-Type", "application/json"), 2) {
		h = append(h, wire.Field{Name: pair[0], Value: pair[1]})
	}
	return h
}

// choose gives nil if no route takes the request.
func choose(t *testing.T, p *policy.Policy, line, body string, headers ...string) *policy.Call {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	candidates := policy.Candidates(p.Upstreams(), &wire.Request{Method: method, Target: target, Header: jsonHeader(headers...), Body: []byte(body)})
	if len(candidates) == 0 {
		return nil
	}
	call, err := policy.Choose(candidates, wire.Position{Run: "run-1", Step: "step-1"})
	if err != nil {
		t.Fatal(err)
	}
	return call
}

// undoOf builds the undo of a call that was answered with this JSON.
func undoOf(call *policy.Call, answer string) (*wire.Request, error) {
	s := call.Bindings()
	s.Effect = policy.Effect{ID: "e1", Key: "k1", SentAt: time.Date(2026, 1, 2, 4, 4, 5, 0, time.FixedZone("", 3600))}
	s.Response = &wire.Response{Status: 201, Header: jsonHeader(), Body: []byte(answer)}
	s.Before = s.Response
	return call.Route.Undo.Steps[0].Request(s, "undo-key")
}

func TestMatch(t *testing.T) {
	for _, tc := range []struct{ match, line, params string }{
		{"POST /a/{x}", "POST /v1/a/b%2Fc", `{"x":"b/c"}`},
		{"post /a/{x}/", "POST /v1//a/./%62/", `{"x":"b"}`},
		{"POST /a/{x}.json", "POST /v1/a/b.json?q", `{"x":"b"}`},
		{"POST /a/{x...}", "POST /v1/a/b/c", `{"x":"b/c"}`},
		{"POST /a/{x...}", "POST /v1/a", `{"x":""}`},
		{"* /", "DELETE /v1", `{}`},
		{"* /", "GET /v1", ""},
		{"POST /a/{x}", "POST /v1/a", ""},
		{"POST /a/{x}", "POST /v1/a/b/c", ""},
		{"POST /a/{x}", "PUT /v1/a/b", ""},
		{"POST /a/{x}", "POST /a/b", ""},
		{"POST /a/{x}.json", "POST /v1/a/.json", ""},
	} {
		p := compile(t, strings.Replace(base, "POST /orders/{kind}", "'"+tc.match+"'", 1)+"    key: ['[request.params]']")
		got := ""
		if call := choose(t, p, tc.line, ""); call != nil {
			key, err := call.BusinessKey()
			if err != nil {
				t.Fatal(err)
			}
			got = strings.Trim(key[0], "[]")
		}
		if got != tc.params {
			t.Errorf("%s against %s gave %q, want %q", tc.line, tc.match, got, tc.params)
		}
	}
}

func TestAMistakeNamesItsLineAndCause(t *testing.T) {
	for _, tc := range [][2]string{
		{"    when: request.body.a ==", "Syntax error"},
		{"    when: requst.body.a", "requst"},
		{"    when: request.bdy.a", "has no bdy"},
		{"    when: request.method", "true or false"},
		{"    when: ${request.body.a}", "without ${"},
		{"    when: response.status == 200", "response has no value here"},
		{`    when: request.headers["X-Kind"] == "a"`, "lower-case"},
		{`    when: '"X-Kind" in request.headers'`, "lower-case"},
		{`    when: has(request.headers.Kind)`, "lower-case"},
		{`    when: request.headers[?"X-Kind"].orValue("") == "a"`, "lower-case"},
		{"    key: [effect.id]", "effect has no value here"},
		{"    outcome: {done: response.status == '201'}", "overload"},
		{"    undo: {request: 'DELETE /x/${before.body.id}'}", "before has no value here"},
		{"    undo: {request: 'DELETE /x/${response.body.id'}", "closing brace"},
		{"    undo: {request: 'DELETE http://other.example/x'}", "a method and a path"},
		{"    undo: {request: DELETE /x, headers: {Host: other.example}}", "manages the header"},
		{"    undo: {request: POST /x, body: {a: 1}, form: {a: b}}", "not both"},
		{"    undo: {request: POST /x, body: {zip: 0123}}", "quote"},
		{"    mark: {reference: x}", "header., query. or body."},
		{"    fingerprint: {headers: [Authorization]}", "never part of a fingerprint"},
		{"  - {name: b, match: PSOT /x}", "not an HTTP method"},
		{"  - {name: b, match: 'POST /x/:id'}", "{name}"},
		{"  - {name: b, match: 'POST /x?a=1'}", "no query"},
		{"  - {name: b, match: 'POST /{a...}/x'}", "last segment"},
		{"notify: {url: '${env.UNSET}'}", "UNSET"},
	} {
		if _, err := tryCompile(base + tc[0]); err == nil || !strings.HasPrefix(err.Error(), "sidecar.yaml:6: ") || !strings.Contains(err.Error(), tc[1]) {
			t.Errorf("%s gave %v, want line 6 and %q", tc[0], err, tc[1])
		}
	}
	for _, settings := range []string{"url: api.example", "url: 'http://u:hush@api.example'", "url: 'http://api.example?k=hush'", "url: 'http://a.example', credentials: [body.*.token]"} {
		if _, err := tryCompile("upstreams:\n  api: {" + settings + "}"); err == nil || !strings.HasPrefix(err.Error(), "sidecar.yaml:2: ") || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s gave %v", settings, err)
		}
	}
}

func TestARevivedPlanDoesWhatItsRouteDid(t *testing.T) {
	text, err := os.ReadFile("testdata/travel.yaml")
	if err != nil {
		t.Fatal(err)
	}
	then, now := compile(t, string(text)), compile(t, base)
	for line, want := range map[string]string{
		"POST /api/departments/d/freezes": "DELETE /api/freezes/7 ",
		"POST /bookings":                  `POST /bookings/7/cancel {"reasonCode":"RUN_ABORTED","bookingId":7}`,
		"PATCH /bookings/9":               `PATCH /bookings/9 {"guest":"Ada"}`,
	} {
		call := choose(t, then, line, `{"trip_id":1}`, "Authorization", "Bearer hush")
		route, err := now.CompileStored(call.Route.Version.Source)
		if err != nil || !reflect.DeepEqual(route.Version, call.Route.Version) {
			t.Fatalf("%s came back as %+v (error: %v)", call.Route.Version.Source, route, err)
		}
		recalled, err := route.CallFromStored(call.Redacted(), call.Credentials(), call.Run, call.Step)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []*policy.Call{call, recalled} {
			req, err := undoOf(c, `{"id":7,"guest":"Ada"}`)
			if err != nil || fmt.Sprintf("%s %s %s", req.Method, req.Target, req.Body) != want || req.Header.Get("Authorization") != "Bearer hush" {
				t.Errorf("the undo of %s is %+v (error: %v), want %s", line, req, err, want)
			}
		}
	}
}

func TestARevivedPlanGivesAnUpstreamsHeadersToNoOtherServer(t *testing.T) {
	configured := func(host, token string) *policy.Policy {
		return compile(t, strings.Replace(base, `"http://api.example/v1"`, "'http://"+host+"/v1', headers: {Authorization: "+token+"}", 1)+"    undo: {request: DELETE /x}")
	}
	call := choose(t, configured("api.example", "old-token"), "POST /v1/orders/a", "")
	if strings.Contains(string(call.Route.Version.Source), "old-token") {
		t.Errorf("the route version holds a credential: %s", call.Route.Version.Source)
	}
	for host, want := range map[string]string{"api.example": "new-token", "moved.example": ""} {
		route, err := configured(host, "new-token").CompileStored(call.Route.Version.Source)
		if err != nil {
			t.Fatal(err)
		}
		recalled, err := route.CallFromStored(call.Redacted(), nil, "", "")
		if err != nil {
			t.Fatal(err)
		}
		if req, err := undoOf(recalled, `{}`); err != nil || req.Header.Get("Host") != "api.example" || req.Header.Get("Authorization") != want {
			t.Errorf("with the upstream at %s, the undo is %+v (error: %v)", host, req, err)
		}
	}
}
