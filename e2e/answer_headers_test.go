package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const encodedOrder = `{"id":1}`

func gzipOnce(t *testing.T, text string) string {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	startMust(t, err)
	startMust(t, w.Close())
	return out.String()
}

// answeringWith starts an upstream that writes these header lines and this body as they are.
func answeringWith(t *testing.T, body string, lines ...string) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		rawAnswer(w, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"+strings.Join(lines, "\r\n")+"\r\n\r\n"+body)
	})
	return api, testbed.Start(t, api.Config(outcomesRoute))
}

func TestADecodedReplayHasOnlyHeadersThatFitItsBody(t *testing.T) {
	t.Parallel()
	stale := []string{
		"ETag", "Digest", "Content-Digest", "Repr-Digest", "Content-MD5", "x-amz-checksum-crc32c", "x-amz-checksum-sha256", "x-amz-crc32",
		"x-goog-hash", "x-ms-content-crc64", "X-Checksum-Sha1", "x-oss-hash-crc64ecma", "X-Bz-Content-Sha1",
	}
	kept := []string{"Last-Modified", "X-Commit-Hash", "x-amz-meta-sha256", "x-amz-server-side-encryption-customer-key-MD5"}
	body := gzipOnce(t, encodedOrder)
	lines := []string{"Content-Encoding: gzip", fmt.Sprint("Content-Length: ", len(body))}
	for _, name := range append(stale, kept...) {
		lines = append(lines, name+`: "abc"`)
	}
	api, s := answeringWith(t, body, lines...)
	s.Call("POST", "/api/orders", "{}", "Accept-Encoding", "gzip").Is(t, http.StatusOK, "executed")
	encoded := s.Call("POST", "/api/orders", "{}", "Accept-Encoding", "gzip").Is(t, http.StatusOK, "replayed")
	decoded := s.Call("POST", "/api/orders", "{}").Is(t, http.StatusOK, "replayed")
	if encoded.Body != body || decoded.Body != encodedOrder {
		t.Errorf("the replays have the bodies %q and %q", encoded.Body, decoded.Body)
	}
	for _, name := range append(stale, "Content-Encoding") {
		if encoded.Header.Get(name) == "" || decoded.Header.Get(name) != "" {
			t.Errorf("%s is %q with the first bytes, and %q with the decoded ones", name, encoded.Header.Get(name), decoded.Header.Get(name))
		}
	}
	for _, name := range kept {
		if decoded.Header.Get(name) == "" {
			t.Errorf("%s is not about the body, and was dropped", name)
		}
	}
	api.Saw(t, "POST /orders")
}

func TestADecodedReplayKeepsAWeakETag(t *testing.T) {
	t.Parallel()
	api, s := answeringWith(t, gzipOnce(t, encodedOrder), "Content-Encoding: gzip", `ETag: W/"7"`)
	s.Call("POST", "/api/orders", "{}", "Accept-Encoding", "gzip").Is(t, http.StatusOK, "executed")
	if again := s.Call("POST", "/api/orders", "{}").Is(t, http.StatusOK, "replayed"); again.Body != encodedOrder || again.Header.Get("ETag") != `W/"7"` {
		t.Errorf("the replay is %+v", again)
	}
	api.Saw(t, "POST /orders")
}

func TestTwoContentEncodingLinesAreBothKept(t *testing.T) {
	t.Parallel()
	body := gzipOnce(t, gzipOnce(t, encodedOrder))
	api, s := answeringWith(t, body, "Content-Encoding: gzip", fmt.Sprint("Content-Length: ", len(body)), "content-encoding: gzip")
	for _, call := range [][2]string{{"/api/orders", "executed"}, {"/api/orders", "replayed"}, {"/api/unmatched", ""}} {
		answer := s.Call("POST", call[0], "{}", "Accept-Encoding", "gzip").Is(t, http.StatusOK, call[1])
		if codings := strings.Join(answer.Header.Values("Content-Encoding"), ", "); codings != "gzip, gzip" || answer.Body != body {
			t.Errorf("%v has the codings %q and the body %q", call, codings, answer.Body)
		}
	}
	if decoded := s.Call("POST", "/api/orders", "{}").Is(t, http.StatusOK, "replayed"); decoded.Body != encodedOrder {
		t.Errorf("the decoded replay is %q", decoded.Body)
	}
	api.Saw(t, "POST /orders", "POST /unmatched")
}

func TestAnAnswerThatRepeatsItsFramingIsDone(t *testing.T) {
	t.Parallel()
	const chunked = "8\r\n" + encodedOrder + "\r\n0\r\n\r\n"
	for lines, body := range map[string]string{
		"Transfer-Encoding: chunked\r\ntransfer-encoding: Chunked": chunked,
		"Transfer-Encoding: chunked, chunked":                      chunked,
		"Content-Length: 8\r\nContent-Length: 8":                   encodedOrder,
		"Content-Length: 8, 8":                                     encodedOrder,
	} {
		t.Run(lines, func(t *testing.T) {
			api, s := answeringWith(t, body, lines)
			for _, outcome := range []string{"executed", "replayed"} {
				if answer := s.Call("POST", "/api/orders", "{}", "Sidecar-Run", "r").Is(t, http.StatusOK, outcome); answer.Body != encodedOrder {
					t.Errorf("the body is %q", answer.Body)
				}
			}
			if run := s.Run("r"); len(run.Effects) != 1 || run.Effects[0].State != "done" {
				t.Errorf("the run is %+v, want one effect that is done", run)
			}
			api.Saw(t, "POST /orders")
		})
	}
}

func TestAnAnswerThatContradictsItsFramingIsUnknown(t *testing.T) {
	t.Parallel()
	for _, lines := range []string{"Content-Length: 8\r\nContent-Length: 7", "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked"} {
		api, s := answeringWith(t, encodedOrder, lines)
		s.Call("POST", "/api/orders", "{}").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
		s.Call("POST", "/api/orders", "{}").IsProblem(t, http.StatusConflict, "outcome-unknown")
		api.Saw(t, "POST /orders")
	}
}
