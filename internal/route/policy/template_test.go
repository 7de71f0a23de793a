package policy_test

import (
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func undoWith(t *testing.T, settings, answer string) (*wire.Request, error) {
	t.Helper()
	p := compile(t, base+"    undo: {"+settings+"}")
	return undoOf(choose(t, p, "POST /v1/orders/rush?n=1&twice=a&twice=b", `{"amount":5}`, "X-Kind", "a", "x-kind", "b"), answer)
}

func TestAValueIsEscapedForWhereItLands(t *testing.T) {
	const v, answer, escaped = "${response.body.v}", `{"v":"../a?b=c&d#\"é +%2F"}`, "..%2Fa%3Fb%3Dc%26d%23%22%C3%A9%20%2B%252F"
	req, err := undoWith(t, "request: 'POST /x/"+v+"/y?q="+v+"&z=1', headers: {X-Ref: 'is "+v+"'}, body: {camelCase: 'is "+v+"'}", answer)
	if err != nil || req.Target != "/v1/x/"+escaped+"/y?q="+escaped+"&z=1" || req.Header.Get("Host") != "api.example" ||
		req.Header.Get("X-Ref") != `is ../a?b=c&d#"é +%2F` || string(req.Body) != `{"camelCase":"is ../a?b=c&d#\"é +%2F"}` {
		t.Errorf("got %+v (error: %v)", req, err)
	}
	req, err = undoWith(t, "request: POST /x, form: {'m[Ref]': '"+v+"', n: 1}", answer)
	if err != nil || string(req.Body) != "m%5BRef%5D="+escaped+"&n=1" || req.Header.Get("Content-Type") != "application/x-www-form-urlencoded" {
		t.Errorf("got %+v (error: %v)", req, err)
	}
}

func TestAValueThatWouldChangeTheRequestsShapeIsAnError(t *testing.T) {
	for settings, answers := range map[string][]string{
		"request: 'DELETE /x/${response.body.v}'":                {`{"v":""}`, `{"v":"."}`, `{"v":".."}`, `{"v":null}`, `{}`, ``, `{"v":1`, `{"v":1,"v":2}`},
		"request: 'DELETE /x/.${response.body.v}'":               {`{"v":"."}`},
		"request: 'DELETE /x?id=${response.body.?v}'":            {`{}`},
		"request: DELETE /x, headers: {X: '${response.body.v}'}": {`{"v":"a\r\nHost: b"}`, `{"v":"a\u0000"}`},
	} {
		for _, answer := range answers {
			if req, err := undoWith(t, settings, answer); err == nil {
				t.Errorf("%s with %s gave %+v", settings, answer, req)
			}
		}
	}
}

func TestAWholeExpressionKeepsItsTypeAndEveryDigit(t *testing.T) {
	for _, value := range []string{
		`7`, `"7"`, `-0.25`, `true`, `null`, `[1,"a",{}]`, `{"A":1,"b":[null]}`, `9007199254740993`, `18446744073709551615`,
		`-123456789012345678901234567890`, `0.12345678901234567890123`, `1234567890.12345678901234567890123`, `0.00012345678901234567890123`, `1e999`,
	} {
		req, err := undoWith(t, "request: POST /x, body: ['${response.body.v}']", `{"v":`+value+`}`)
		if err != nil || string(req.Body) != "["+value+"]" {
			t.Errorf("%s gave %+v (error: %v)", value, req, err)
		}
	}
}

func TestWhatExpressionsSee(t *testing.T) {
	for template, want := range map[string]string{
		`${request.method} ${request.path} ${request.params.kind}`: `"POST /orders/rush rush"`,
		`${int(request.query.n) + request.body.amount}`:            `6`,
		`${request.query.twice}`:                                   `["a","b"]`,
		`${request.headers["x-kind"].upperAscii()}`:                `"A, B"`,
		`${run}/${step}/${effect.id}/${effect.key}`:                `"run-1/step-1/e1/k1"`,
		`${effect.sent_at - duration("1m")}`:                       `"2026-01-02T03:03:05Z"`,
		`${response.status}`:                                       `201`,
		`${response.status} `:                                      `"201 "`,
		`${response.body.?absent.orValue("none")}`:                 `"none"`,
		`${response.body.long > 5000 && response.body.half < 1}`:   `true`,
		`${response.body.long == response.body.near}`:              `false`,
		`${file("token")} ${env.OPS_WEBHOOK}`:                      `"from-file https://ops.example/hook"`,
		`$${literal} ${{"a": "}"}.a}`:                              `"${literal} }"`,
		``:                                                         `""`,
	} {
		req, err := undoWith(t, "request: POST /x, body: '"+template+"'", `{"long":123456789012345678901234567891,"near":123456789012345678901234567890,"half":0.5}`)
		if err != nil || string(req.Body) != want {
			t.Errorf("%s gave %+v (error: %v), want %s", template, req, err, want)
		}
	}
}

func TestACostlyExpressionIsStopped(t *testing.T) {
	answer := `{"v":[` + strings.Repeat("0,", 300) + `0]}`
	_, err := undoWith(t, "request: POST /x, body: '${response.body.v.all(a, response.body.v.all(b, response.body.v.all(c, a == c)))}'", answer)
	if err == nil || !strings.Contains(err.Error(), "cost") {
		t.Errorf("got %v", err)
	}
}
