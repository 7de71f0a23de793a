package proxy

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAnUnmatchedCallIsSentEveryTimeAndUnchanged(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, api.Config(payRoute))
	bodies := []string{"short", "short", strings.Repeat("streamed ", prefetched)}
	for _, body := range bodies {
		f.call("POST", "/api/other?a=%2F", body, "Idempotency-Key", "k").Is(t, http.StatusCreated, "")
	}
	api.Saw(t, "POST /other?a=%2F", "POST /other?a=%2F", "POST /other?a=%2F")
	for i, seen := range api.Seen("") {
		if seen.Body != bodies[i] || seen.Header.Get("Idempotency-Key") != "k" {
			t.Errorf("call %d arrived with %d bytes and the header %v", i, len(seen.Body), seen.Header)
		}
	}
}

func TestAChunkedBodyIsPassedThrough(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	start(t, api.Config(payRoute)).dial().
		send("PUT /api/file HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n").Is(t, http.StatusCreated, "")
	if seen := api.Seen("PUT /file"); len(seen) != 1 || seen[0].Body != "abc" {
		t.Errorf("the upstream saw %+v", seen)
	}
}

func TestAFailedPassThroughIsNotSentAgain(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Drop)
	a := start(t, api.Config(payRoute)).call("POST", "/api/other", "{}").IsProblem(t, http.StatusBadGateway, "upstream-failed")
	wantHeaders(t, a, map[string]string{"Sidecar-Outcome": "", "Retry-After": ""})
	api.Saw(t, "POST /other")
}
