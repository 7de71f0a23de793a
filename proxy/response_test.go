package proxy

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestAResultBecomesAResponse(t *testing.T) {
	const date = "Mon, 04 Jan 2027 09:30:00 GMT"
	api := testbed.NewUpstream(t, testbed.Created)
	stream := func(size int64) dedupe.Result {
		return dedupe.Result{Outcome: dedupe.Executed, Answer: &wire.Response{Status: 200}, Stream: io.NopCloser(strings.NewReader("long")), StreamSize: size}
	}
	redirect := func(to string) dedupe.Result {
		return dedupe.Result{Outcome: dedupe.Executed, Answer: &wire.Response{Status: 303, Header: wire.Header{{Name: "Location", Value: to}}}}
	}
	results := make(chan dedupe.Result, 1)
	f := start(t, api.Config(payRoute), decidingWith(func() dedupe.Result { return <-results }))
	for name, c := range map[string]struct {
		result  dedupe.Result
		body    string
		headers map[string]string
	}{
		"a stored response": {
			dedupe.Result{Outcome: dedupe.Replayed, Effect: "e1", Answer: &wire.Response{Status: 201, Header: wire.Header{{Name: "Date", Value: date}}, Body: []byte("ok")}},
			"ok", map[string]string{"Sidecar-Effect": "e1", "Date": date, "Content-Length": "2", "Content-Type": "", "Server": ""},
		},
		"a stream of known size":   {stream(4), "long", map[string]string{"Content-Length": "4", "Sidecar-Effect": ""}},
		"a stream of unknown size": {stream(-1), "long", map[string]string{"Content-Length": ""}},
		"a redirect within":        {redirect(api.URL + "/paid?id=1"), "", map[string]string{"Location": "http://" + f.addr + "/api/paid?id=1"}},
		"a redirect elsewhere":     {redirect("https://other.test/x"), "", map[string]string{"Location": "https://other.test/x"}},
	} {
		t.Run(name, func(t *testing.T) {
			results <- c.result
			a := f.call("POST", "/api/pay", "{}").Is(t, c.result.Answer.Status, string(c.result.Outcome))
			if a.Body != c.body {
				t.Errorf("the body is %q, want %q", a.Body, c.body)
			}
			wantHeaders(t, a, c.headers)
		})
	}

	results <- dedupe.Refusal(problem.New(problem.InFlight, "Wait.").About("e2"))
	refusal := f.call("POST", "/api/pay", "{}").IsProblem(t, http.StatusConflict, "in-flight")
	wantHeaders(t, refusal, map[string]string{"Sidecar-Outcome": "refused", "Sidecar-Effect": "e2"})

	results <- stream(-1)
	if a := f.dial().send("POST /api/pay HTTP/1.0\r\nContent-Length: 0\r\n\r\n"); a.Err != nil || a.Body != "long" {
		t.Errorf("HTTP/1.0 got %+v, want the body with no chunk framing", a)
	}
	api.Saw(t)

	results <- dedupe.Result{Pass: true}
	f.call("POST", "/api/pay", "{}").Is(t, http.StatusCreated, "")
	api.Saw(t, "POST /pay")
}

func TestAStreamThatFailsIsNotACleanEnd(t *testing.T) {
	f := start(t, testbed.NewUpstream(t, testbed.Created).Config(payRoute), decidingWith(func() dedupe.Result {
		body := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("broken")))
		return dedupe.Result{Outcome: dedupe.Executed, Answer: &wire.Response{Status: 200}, Stream: io.NopCloser(body), StreamSize: -1}
	}))
	for _, version := range []string{"1.1", "1.0"} {
		if a := f.dial().send("POST /api/pay HTTP/" + version + "\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"); a.Err == nil {
			t.Errorf("HTTP/%s got the complete response %+v", version, a)
		}
	}
}

func TestAPanicIsAnUnknownOutcome(t *testing.T) {
	f := start(t, testbed.NewUpstream(t, testbed.Created).Config(payRoute), decidingWith(func() dedupe.Result { panic("a bug") }))
	f.call("POST", "/api/pay", "{}").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	f.call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
}
