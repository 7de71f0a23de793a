package testbed

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Seen is a request that reached an upstream.
type Seen struct {
	// Line is the method and the target as they arrived, such as "POST /orders?x=1".
	Line   string
	Header http.Header
	Body   string
}

// Upstream is a service on loopback that keeps every request. Effects are counted here, and never
// from the sidecar's ledger.
type Upstream struct {
	URL string

	mu   sync.Mutex
	seen []Seen
}

// Handler answers the nth request that an upstream has had, counted from 1.
type Handler func(w http.ResponseWriter, r *http.Request, n int)

// Created is the Handler that makes a new thing of every request, and answers 201 {"id":n}.
func Created(w http.ResponseWriter, _ *http.Request, n int) {
	Reply(w, http.StatusCreated, fmt.Sprintf(`{"id":%d}`, n))
}

// Reply answers with JSON.
func Reply(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// Drop breaks the connection with no answer, or in the middle of one.
func Drop(http.ResponseWriter, *http.Request, int) { panic(http.ErrAbortHandler) }

// NewUpstream starts one for the length of the test. A handler that blocks must also end on r.Context().Done().
func NewUpstream(t testing.TB, handle Handler) *Upstream {
	u := &Upstream{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		header := r.Header.Clone()
		header.Set("Host", r.Host)
		u.mu.Lock()
		u.seen = append(u.seen, Seen{Line: r.Method + " " + r.RequestURI, Header: header, Body: string(body)})
		n := len(u.seen)
		u.mu.Unlock()
		handle(w, r, n)
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	u.URL = server.URL
	return u
}

// Seen lists the requests whose line begins with prefix, in the order of their arrival.
func (u *Upstream) Seen(prefix string) []Seen {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(u.seen), func(s Seen) bool { return !strings.HasPrefix(s.Line, prefix) })
}

// Saw fails the test unless exactly these requests have arrived, in this order.
func (u *Upstream) Saw(t testing.TB, lines ...string) {
	t.Helper()
	var got []string
	for _, s := range u.Seen("") {
		got = append(got, s.Line)
	}
	if !slices.Equal(got, lines) {
		t.Fatalf("the upstream saw %q, want %q", got, lines)
	}
}

// Config is a config with this service as the upstream "api". More of its settings, indented by
// four spaces, and then top-level ones such as routes, follow in rest.
func (u *Upstream) Config(rest string) string {
	return "upstreams:\n  api:\n    url: " + u.URL + "\n" + rest
}
