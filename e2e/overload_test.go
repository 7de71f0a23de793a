package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestBodiesPastTheMemoryBudgetAreRefusedAsOverloaded(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-release:
			testbed.Created(w, r, n)
		case <-r.Context().Done():
		}
	})
	s := testbed.Start(t, api.Config("routes: [{name: upload, match: 'POST /{n}'}]"))
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	if _, err := w.Write(make([]byte, 30<<20)); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	upload := func(n int) testbed.Answer {
		return s.Call("POST", fmt.Sprint("/api/", n), zipped.String(), "Content-Encoding", "gzip", "Content-Type", "application/octet-stream")
	}

	const fit = 256 / 30
	answers := make(chan testbed.Answer, fit)
	for n := range fit {
		go func() { answers <- upload(n) }()
	}
	testbed.Eventually(t, "the uploads that fit are sent", func() bool { return len(api.Seen("")) == fit })
	if refused := upload(fit).IsProblem(t, http.StatusServiceUnavailable, "overloaded"); refused.Header.Get("Retry-After") == "" || len(api.Seen("")) != fit {
		t.Errorf("got %v, and the upstream saw %d", refused.Header, len(api.Seen("")))
	}
	close(release)
	for range fit {
		(<-answers).Is(t, http.StatusCreated, "executed")
	}
	upload(fit).Is(t, http.StatusCreated, "executed")
}
