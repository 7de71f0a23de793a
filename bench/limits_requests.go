package bench

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

// This file has the requests of the scenario limits.

// sink is an upstream that takes any request, and counts them.
type sink struct {
	url      string
	server   http.Server
	requests atomic.Int64
}

func startSink() (*sink, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &sink{url: "http://" + listener.Addr().String()}
	s.server.ReadHeaderTimeout = hangTimeout
	s.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		_, _ = io.Copy(io.Discard, r.Body) // a failure shows in the call
		w.WriteHeader(http.StatusCreated)
	})
	go func() { _ = s.server.Serve(listener) }() // a failure shows in the calls
	return s, nil
}

func (s *sink) stop() { _ = s.server.Close() }

func (s *sink) config() files {
	return files{"sidecar.yaml": "upstreams: {api: {url: '" + s.url + `'}}
routes:
  - {name: order, match: POST /orders}
  - {name: keyed, match: POST /keyed, key: [request.body.id]}
  - {name: checked, match: POST /checked, require: 'request.body.all(a, request.body.all(b, a == b))'}
`}
}

// request is a POST to the upstream "api". Its body is JSON, unless the header says otherwise.
type request struct {
	path   string
	header http.Header
	body   string
}

// post sends a request. want is its outcome, or else a part of the response's body.
func post(ctx context.Context, p *launch.Process, r request, want string) error {
	ctx, cancel := context.WithTimeout(ctx, hangTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.Listen+"/api"+r.path, strings.NewReader(r.body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	for name, values := range r.header {
		req.Header[name] = values
	}
	if req.Header.Get("Transfer-Encoding") == "chunked" {
		req.ContentLength = -1
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.Header.Get("Sidecar-Outcome") != want && !strings.Contains(string(body), want) {
		err = fmt.Errorf("the response is %d %.400q, and should say %q", resp.StatusCode, body, want)
	}
	return err
}

// costOfRequest gives each request a new sidecar, so that the peak memory is its own.
func (b *bench) costOfRequest(ctx context.Context, s *sink, r request, want string) (cost, error) {
	return b.serveCapped(ctx, s.config(), func(p *launch.Process) (cost, error) {
		awaitQuiet(ctx, p.PID())
		return costOf(p.PID(), func() error { return post(ctx, p, r, want) })
	})
}

func gzipped(text string) string {
	var out strings.Builder
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text) // a Builder takes every write
	_ = w.Close()
	return out.String()
}

func (b *bench) requestRefusals(s *sink) []refusal {
	refused := func(name, path string, header http.Header, cause string, body func() string) refusal {
		return refusal{"request: " + name, func(ctx context.Context) (cost, error) {
			before := s.requests.Load()
			used, err := b.costOfRequest(ctx, s, request{path, header, body()}, cause)
			if s.requests.Load() != before {
				err = errors.Join(errors.New("it reached the upstream"), err)
			}
			return used, err
		}}
	}
	longHeader := func(name string, length int, cause string) refusal {
		header := http.Header{"Sidecar-Run": {"run"}}
		header.Set(name, filled(length, "x"))
		return refused(fmt.Sprintf("%s of %d bytes", name, length), "/orders", header, cause, func() string { return "{}" })
	}
	longBody := func() string { return `"` + filled(32*mib-1, "x") + `"` }
	return []refusal{
		refused("body", "/orders", nil, "too-large", longBody),
		refused("chunked body", "/orders", http.Header{"Transfer-Encoding": {"chunked"}}, "too-large", longBody),
		refused("decompressed body", "/orders", http.Header{"Content-Encoding": {"gzip"}}, "too-large", func() string { return gzipped(longBody()) }),
		refused("JSON depth", "/orders", nil, "too-large", func() string { return filled(201, "[") + filled(201, "]") }),
		refused("values for an expression", "/keyed", nil, "200000 values", func() string { return `{"id":1,"x":[` + strings.Repeat("0,", 200_000) + "0]}" }),
		refused("steps of an expression", "/checked", nil, "cost limit", func() string { return "[" + strings.Repeat("0,", 2000) + "0]" }),
		longHeader("X-Note", 64<<10, "too-large"),
		longHeader("Idempotency-Key", 256, "255 characters"),
		longHeader("Sidecar-Run", 256, "255 characters"),
		longHeader("Sidecar-Attempt", 256, "255 characters"),
		longHeader("Sidecar-Step", 1025, "1024 characters"),
	}
}

func (b *bench) requestScalings(s *sink) []scaling {
	sent := func(name string, size int, contentType string, body func(int) string) scaling {
		return scaling{"request: " + name, size, func(ctx context.Context, n int) (cost, error) {
			header := http.Header{"Content-Type": {contentType}, "Sidecar-Run": {"run"}}
			return b.costOfRequest(ctx, s, request{"/orders", header, body(n)}, "executed")
		}}
	}
	return []scaling{
		sent("bytes of text", 3_000_000, "application/json", func(n int) string { return `{"text":"` + filled(n, "some words ") + `"}` }),
		sent("JSON members", 100_000, "application/json", func(n int) string { return "{" + repeated(n, `"field%[1]d":%[1]d`, ",") + "}" }),
		sent("form fields", 9000, "application/x-www-form-urlencoded", func(n int) string { return repeated(n, "field%[1]d=%[1]d", "&") }),
		sent("multipart parts", 900, "multipart/form-data; boundary=b", func(n int) string {
			return repeated(n, "--b\r\nContent-Disposition: form-data; name=\"part\"\r\n\r\n%d\r\n", "") + "--b--\r\n"
		}),
	}
}
