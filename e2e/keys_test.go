package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const keysRoutes = `
routes:
  - {name: auto, match: "* /auto/{case...}"}
  - {name: required, match: "POST /required/{case}", key: required}
  - {name: derived, match: "* /derived/{case}", key: derived}
  - {name: none, match: "POST /none/{case}", key: none}
  - {name: order, match: "POST /order/{case}", key: [request.body.order_id]}
  - {name: pair, match: "POST /pair/{case}", key: [request.body.a, request.body.b]}
  - {name: run-order, match: "POST /run-order/{case}", key: [run, request.body.order_id]}
  - {name: step, match: "POST /step/{case}", key: [run, step]}
  - {name: lenient, match: "POST /lenient/{case}", key: [run, step], on_change: replay}
  - {name: own-header, match: "POST /own-header/{case}", key: required, key_header: X-Request-Id}
  - name: tuned
    match: POST /tuned/{case}
    fingerprint: {headers: [X-Account], ignore: [body.sent_at, query.nonce]}
`

// keysCall is one call of a case. It wants an outcome or a problem's code. In its headers, # stands
// for the number of its case, which keeps the keys and runs of the cases apart.
type keysCall struct {
	want, query, body string
	headers           []string
}

func keysWant(want, body string, headers ...string) keysCall {
	return keysCall{want: want, body: body, headers: headers}
}

func keysGzip(text string, level int) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, level)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func keysUpload(want, boundary, content string) keysCall {
	body := fmt.Sprintf("--%[1]s\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.txt\"\r\n\r\n%s\r\n--%[1]s--\r\n", boundary, content)
	return keysWant(want, body, "Content-Type", "multipart/form-data; boundary="+boundary)
}

func TestWhichCallsAreTheSameEffect(t *testing.T) {
	t.Parallel()
	const key, run, step, kind, form = "Idempotency-Key", "Sidecar-Run", "Sidecar-Step", "Content-Type", "application/x-www-form-urlencoded"
	const sent, replayed = "executed", "replayed"
	c := keysWant
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(keysRoutes))
	for i, tc := range []struct {
		name, route string
		calls       []keysCall
	}{
		{"JSON is compared by value", "POST /auto", []keysCall{c(sent, `{"a":1,"b":2}`), c(replayed, `{ "b": 2, "\u0061": 1.0 }`)}},
		{"any type with json in it", "POST /auto", []keysCall{c(sent, `{"a":1,"b":2}`), c(replayed, `{"b":2,"a":1}`, kind, "application/vnd.api+JSON; charset=utf-8")}},
		{"array order counts", "POST /auto", []keysCall{c(sent, `[1,2]`), c(sent, `[2,1]`)}},
		{"malformed JSON is bytes", "POST /auto", []keysCall{c(sent, `{"a":1`), c(replayed, `{"a":1`), c(sent, `{"a": 1`)}},
		{"duplicate keys are bytes", "POST /auto", []keysCall{c(sent, `{"a":1,"a":2}`), c(sent, `{"a":2}`), c(sent, `{"a":2,"a":1}`)}},
		{"text is bytes", "POST /auto", []keysCall{c(sent, `{"a":1}`, kind, "text/plain"), c(sent, `{"a": 1}`, kind, "text/plain")}},
		{"a form is sorted", "POST /auto", []keysCall{c(sent, "a=1&b=x+y", kind, form), c(replayed, "b=x%20y&a=1", kind, form), c(sent, "a=2&b=x+y", kind, form)}},
		{"a query is sorted", "POST /auto", []keysCall{{want: sent, query: "?a=1&b=2"}, {want: replayed, query: "?b=2&a=1"}, {want: sent, query: "?a=2&b=1"}}},
		{"a boundary does not count", "POST /auto", []keysCall{keysUpload(sent, "one", "x"), keysUpload(replayed, "two", "x"), keysUpload(sent, "one", "y")}},
		{"gzip is its content", "POST /auto", []keysCall{
			c(sent, keysGzip(`{"a":1}`, 0), "Content-Encoding", "gzip"), c(replayed, keysGzip(`{"a": 1}`, 9), "Content-Encoding", "gzip"), c(replayed, `{"a":1}`),
		}},
		{"trace context and retry counts do not count", "POST /auto", []keysCall{c(sent, `1`, "baggage", "a=1", "X-Try", "1"), c(replayed, `1`, "baggage", "a=2", "X-Try", "2")}},
		{"fingerprint.headers", "POST /tuned", []keysCall{c(sent, `1`, "X-Account", "a"), c(replayed, `1`, "X-Account", "a"), c(sent, `1`, "X-Account", "b"), c(sent, `1`)}},
		{"fingerprint.ignore", "POST /tuned", []keysCall{
			{want: sent, query: "?nonce=1", body: `{"a":1,"sent_at":1}`}, {want: replayed, query: "?nonce=2", body: `{"a":1,"sent_at":2}`}, c(sent, `{"a":2,"sent_at":1}`),
		}},

		{"auto takes the caller's key", "POST /auto", []keysCall{c(sent, `1`, key, "a#"), c(replayed, `1`, key, `"a#"`), c("key-reused", `2`, key, "a#"), c(sent, `1`, key, "b#")}},
		{"auto doubts a new key in a run", "POST /auto", []keysCall{
			c(sent, `1`, key, "a#", run, "#"), c("possible-duplicate", `1`, key, "b#", run, "#"), c("possible-duplicate", `1`, key, "c#", run, "#"),
			c(replayed, `1`, key, "a#", run, "#"), c(sent, `1`, key, "b#", run, "#", step, "again"),
		}},
		{"auto doubts a key that comes, and replays when it goes", "POST /auto", []keysCall{
			c(sent, `1`, run, "#"), c("possible-duplicate", `1`, key, "a#", run, "#"), c(sent, `2`, key, "b#", run, "#"), c(replayed, `2`, run, "#"),
		}},
		{"auto derives from run and step", "PATCH /auto", []keysCall{
			c(sent, `1`, run, "#"), c(replayed, `1`, run, "#"), c(sent, `1`, run, "#", step, "b"), c(replayed, `1`, run, "#", step, "b"), c(sent, `1`, run, "other#"), c(sent, `1`),
		}},
		{"auto sends every PUT", "PUT /auto", []keysCall{c(sent, `"on"`), c(sent, `"off"`), c(sent, `"on"`)}},
		{"auto sends every DELETE", "DELETE /auto", []keysCall{c(sent, ``, run, "#"), c(sent, ``, run, "#")}},
		{"auto replays a PUT with a key", "PUT /auto", []keysCall{c(sent, `1`, key, "#"), c(replayed, `1`, key, "#")}},
		{"required", "POST /required", []keysCall{
			c("missing-key", `1`), c(sent, `1`, key, "a#", run, "#"), c(replayed, `1`, key, "a#"), c(sent, `1`, key, "b#", run, "#"),
		}},
		{"routes do not share keys", "POST /own-header", []keysCall{c(sent, `1`, "X-Request-Id", "shared")}},
		{"routes do not share keys either way", "POST /required", []keysCall{c(sent, `1`, key, "shared")}},
		{"key_header", "POST /own-header", []keysCall{c("missing-key", `1`, key, "#"), c(sent, `1`, "x-request-id", "#", key, "a"), c(replayed, `1`, "X-Request-Id", "#", key, "b")}},
		{"derived ignores the caller's key", "POST /derived", []keysCall{c(sent, `1`, key, "a"), c(replayed, `1`, key, "b"), c(replayed, `1`, key, "c"), c(sent, `2`, key, "a")}},
		{"derived replays a PUT too", "PUT /derived", []keysCall{c(sent, `1`), c(replayed, `1`)}},
		{"none", "POST /none", []keysCall{c(sent, `1`, key, "#", run, "#"), c(sent, `1`, key, "#", run, "#")}},

		{"a business key holds across runs", "POST /order", []keysCall{
			c(sent, `{"order_id":7}`, run, "a#"), c(replayed, `{"order_id":7}`, run, "b#"), c(replayed, `{"order_id":7.0}`), c("key-reused", `{"order_id":7,"n":2}`), c(sent, `{"order_id":8}`),
		}},
		{"a business key keeps every digit", "POST /order", []keysCall{
			c(sent, `{"order_id":9007199254740993}`), c(sent, `{"order_id":9007199254740992}`), c(replayed, `{"order_id":9.007199254740993e15}`),
		}},
		{"a business key with no value", "POST /order", []keysCall{
			c("missing-key", `{"a":1}`), c("missing-key", `{"a":2}`), c("missing-key", `{"order_id":null}`), c("missing-key", `{"order_id":""}`), c("missing-key", `{`), c("missing-key", ``),
		}},
		{"a business key in a form", "POST /order", []keysCall{c(sent, "order_id=f", kind, form), c(replayed, "order_id=f", kind, form)}},
		{"the parts of a key stay apart", "POST /pair", []keysCall{c(sent, `{"a":"xy","b":"z"}`), c(sent, `{"a":"x","b":"yz"}`)}},
		{"run in the list", "POST /run-order", []keysCall{
			c(sent, `{"order_id":7}`, run, "a#"), c(replayed, `{"order_id":7}`, run, "a#"), c(sent, `{"order_id":7}`, run, "b#"), c("missing-key", `{"order_id":7}`),
		}},
		{"one effect a step", "POST /step", []keysCall{
			c(sent, `{"memo":"Refund order 7"}`, run, "#", step, "s"), c("key-reused", `{"memo":"Refund for order 7"}`, run, "#", step, "s"), c("missing-key", `1`, run, "#"),
		}},
		{"on_change: replay", "POST /lenient", []keysCall{
			c(sent, `{"memo":"Refund order 7"}`, run, "#", step, "s"), c(replayed, `{"memo":"Refund for order 7"}`, run, "#", step, "s"),
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			method, path, _ := strings.Cut(fmt.Sprintf("%s/%03d", tc.route, i), " ")
			answers, sends := map[string]string{}, 0
			for n, call := range tc.calls {
				var headers []string
				for _, h := range call.headers {
					headers = append(headers, strings.ReplaceAll(h, "#", fmt.Sprint(i)))
				}
				a := s.Call(method, "/api"+path+call.query, call.body, headers...)
				switch call.want {
				case sent:
					sends++
					if a.Outcome() != sent || a.Effect() == "" || answers[a.Effect()] != "" || a.Header.Get("Idempotent-Replayed") != "" {
						t.Fatalf("call %d got %+v, want a new effect", n, a)
					}
					answers[a.Effect()] = a.Body
				case replayed:
					if a.Outcome() != replayed || a.Status != http.StatusCreated || a.Body != answers[a.Effect()] || a.Header.Get("Idempotent-Replayed") != "true" {
						t.Fatalf("call %d got %+v, want a replay of one of %v", n, a, answers)
					}
				default:
					status := map[string]int{"missing-key": 400, "possible-duplicate": 409, "key-reused": 422}[call.want]
					refusalIs(t, a.IsProblem(t, status, call.want), "refused", false)
					if call.want == "possible-duplicate" && (!strings.Contains(a.Body, "Sidecar-Repeat") || !strings.Contains(a.Body, "effects repeat")) {
						t.Errorf("%s does not name the ways to go ahead", a.Body)
					}
				}
			}
			if seen := api.Seen(method + " " + path); len(seen) != sends {
				t.Errorf("the upstream saw %d calls, want %d", len(seen), sends)
			}
		})
	}
}

func TestLongNumbersAreTwoEffectsAndKeepTheirDigitsInAnUndo(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: order, match: POST /orders, undo: {request: "DELETE /orders/${request.body.id}"}}
`))
	for _, id := range []string{"9007199254740993", "9007199254740992", "123456789012345678901234567890"} {
		s.Call("POST", "/api/orders", `{"id":`+id+`}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	}
	s.Abort("r")
	api.Saw(t, "POST /orders", "POST /orders", "POST /orders",
		"DELETE /orders/123456789012345678901234567890", "DELETE /orders/9007199254740992", "DELETE /orders/9007199254740993")
}

func TestFiftyCallsAtOnceAreOneEffectWithEqualAnswers(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.Start(t, api.Config(outcomesRoute))
	answers := make([]testbed.Answer, 50)
	var started, ended sync.WaitGroup
	for i := range answers {
		started.Add(1)
		ended.Go(func() {
			started.Done()
			answers[i] = s.Call("POST", "/api/orders", `{"n":1}`)
		})
	}
	started.Wait()
	gate.await(t)
	gate.open()
	ended.Wait()
	outcomes := map[string]int{}
	for _, a := range answers {
		if outcomes[a.Outcome()]++; a.Status != http.StatusCreated || a.Body != `{"id":1}` || a.Effect() != answers[0].Effect() {
			t.Fatalf("a caller got %+v", a)
		}
	}
	if outcomes["executed"] != 1 || outcomes["replayed"] != 49 {
		t.Errorf("the outcomes are %v", outcomes)
	}
	api.Saw(t, "POST /orders")
}
