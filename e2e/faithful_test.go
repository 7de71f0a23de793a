package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const faithfulIP = "127.0.0.1"

func faithfulCreated(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	testbed.Created(w, r, 1)
}

// faithfulNoise cannot be repeated, shifted or cut without it showing.
func faithfulNoise(size int) string {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return string(noise)
}

func (w *faithfulWay) saw(line string, times int) {
	w.t.Helper()
	if got := strings.Count(w.take(), line+" HTTP/1.1\r\n"); got != times {
		w.t.Errorf("the upstream saw %s %d times, want %d", line, got, times)
	}
}

func TestEachWayReplaysAnAnswerAsItWas(t *testing.T) {
	const plain, date = `{"id":1}`, "Tue, 15 Nov 1994 08:12:31 GMT"
	links, zipped := []string{`</a>; rel="next"`, `</b,c>; rel="last"`}, keysGzip(plain, 9)
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		way.serve(func(w http.ResponseWriter, _ *http.Request) {
			h := w.Header()
			h["Link"], h["Date"], h["Content-Encoding"] = links, []string{date}, []string{"gzip"}
			testbed.Reply(w, http.StatusCreated, zipped)
		})
		conn := way.dial()
		for i, a := range []testbed.Answer{
			conn.call("POST /orders", "{}", "Accept-Encoding: gzip").Is(t, http.StatusCreated, "executed"),
			conn.call("POST /orders", "{}", "Accept-Encoding: gzip").Is(t, http.StatusCreated, "replayed"),
			conn.call("POST /unmatched", "{}").Is(t, http.StatusCreated, ""),
			way.dial().call("POST /orders", "{}").Is(t, http.StatusCreated, "replayed"),
		} {
			body, encoding := zipped, "gzip"
			if i == 3 { // a retry that does not accept gzip
				body, encoding = plain, ""
			}
			if a.Body != body || a.Header.Get("Content-Encoding") != encoding || !slices.Equal(a.Header["Link"], links) || !slices.Equal(a.Header["Date"], []string{date}) {
				t.Errorf("call %d got %+v", i, a)
			}
		}
		way.saw("POST /orders", 1)
	})
}

// A signature such as AWS's holds if every byte that it can cover arrives as it was written.
func TestEachWayKeepsARequestsBytes(t *testing.T) {
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		way.serve(faithfulCreated)
		const body = "b=%2f&a=+ \r\n\x00\xff"
		rest := fmt.Sprintf(" HTTP/1.1\r\nx-amz-date: 20260101T000000Z\r\nhost: %s\r\nx-amz-meta-Mixed: a,  b\r\nx_under: é\r\ncookie: b=2;a=1\r\nx-amz-meta-Mixed: c\r\nX-Empty: \r\n"+
			"authorization: AWS4-HMAC-SHA256 Credential=AKID/20260101/r/s3/aws4_request, SignedHeaders=host;x-amz-date;x-amz-meta-mixed, Signature=ab\r\n"+
			"content-length: %d\r\n\r\n%s", way.host, len(body), body)
		conn := way.dial()
		for method, outcome := range map[string]string{"PUT": "executed", "POST": ""} {
			for _, target := range []string{"/files/a%2Fb?x=1;y=2", "/files//./%7e%2f|é;v=1/?b=+&a=%2f&&", "/files/a?"} {
				conn.write(method + " " + way.prefix + target + rest)
				rawRead(conn.answers).Is(t, http.StatusCreated, outcome)
				if got, want := way.take(), method+" "+target+rest; got != want {
					t.Errorf("the upstream got\n%q, want\n%q", got, want)
				}
			}
		}
	})
}

func TestEachWayTakesALargeBodyAfterExpect(t *testing.T) {
	body := faithfulNoise(5_000_000)
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		way.serve(func(w http.ResponseWriter, r *http.Request) {
			got, _ := io.ReadAll(r.Body)
			testbed.Reply(w, http.StatusCreated, fmt.Sprint(string(got) == body))
		})
		conn := way.dial() // one connection, which each call must leave fit for the next
		for _, call := range [][2]string{{"POST /orders", "executed"}, {"POST /unmatched", ""}, {"POST /orders", "replayed"}} {
			conn.head(call[0], "Expect: 100-continue", fmt.Sprint("Content-Length: ", len(body)))
			rawRead(conn.answers).Is(t, http.StatusContinue, "")
			conn.write(body)
			if rawRead(conn.answers).Is(t, http.StatusCreated, call[1]).Body != "true" {
				t.Errorf("the body of %s was changed", call[0])
			}
		}
		way.saw("POST /orders", 1)
	})
}

func TestEachWayWorksOverIPv6(t *testing.T) {
	faithfulEachWay(t, "::1", "", func(t *testing.T, way *faithfulWay) {
		way.serve(func(w http.ResponseWriter, r *http.Request) { testbed.Reply(w, http.StatusCreated, r.Host) })
		for _, call := range [][2]string{{"POST /orders", "executed"}, {"POST /orders", "replayed"}, {"GET /orders", ""}} {
			if a := way.dial().call(call[0], "").Is(t, http.StatusCreated, call[1]); a.Body != way.host {
				t.Errorf("the upstream got the host %s, want %s", a.Body, way.host)
			}
		}
		way.saw("POST /orders", 1)
	})
}

func TestEachWayCarriesTrailers(t *testing.T) {
	faithfulEachWay(t, faithfulIP, "", func(t *testing.T, way *faithfulWay) {
		way.serve(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			body, _ := io.ReadAll(r.Body)
			_, _ = w.Write(body)
			w.Header().Set("X-Sum", "of the answer")
			w.Header().Set(http.TrailerPrefix+"X-Got", r.Trailer.Get("X-Checksum"))
		})
		conn := way.dial()
		for range 2 {
			conn.head("POST /unmatched", "Transfer-Encoding: chunked", "TE: trailers", "Trailer: X-Checksum")
			conn.write("4\r\nbody\r\n0\r\nX-Checksum: of the request\r\n\r\n")
			a := conn.begun(http.StatusOK)
			body, err := io.ReadAll(a.Body)
			if err != nil || string(body) != "body" || a.Trailer.Get("X-Sum") != "of the answer" || a.Trailer.Get("X-Got") != "of the request" {
				t.Errorf("got %q with the trailers %v (error: %v)", body, a.Trailer, err)
			}
		}
	})
}
