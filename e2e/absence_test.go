package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func lookupRoute(settle string) string {
	return `routes:
  - name: order
    match: POST /orders
    wait: 3s
    lookup: {request: GET /orders/7, found: lookup.status == 200, absent: lookup.status == 404` + settle + "}\n"
}

func TestAfterACrashAnAbsenceCountsOnlyPastTheTimeout(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {sagaHang}, "GET": {sagaSays(404, `{}`)}})
	s := testbed.Start(t, api.Config(lookupRoute("")))
	url := s.URL("/api/orders")
	go testbed.Send(t.Context(), nil, "POST", url, `{}`)
	testbed.Eventually(t, "the call is sent", func() bool { return len(api.Seen("POST")) == 1 })
	s.Crash()
	retry := s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusConflict, "outcome-unknown")
	if seconds, _ := strconv.Atoi(retry.Header.Get("Retry-After")); seconds <= 30 || seconds > 150 {
		t.Errorf("an absence counts in %d s, want 30 s after the timeout of two minutes", seconds)
	}
}

func TestASuccessThatWasSeenNeverBecomesAbsent(t *testing.T) {
	t.Parallel()
	cutOff := func(w http.ResponseWriter, r *http.Request, n int) {
		w.Header().Set("Content-Length", "100")
		testbed.Reply(w, http.StatusCreated, `{"id":`)
		_ = http.NewResponseController(w).Flush()
		testbed.Drop(w, r, n)
	}
	api := sagaUpstream(t, sagaScript{"POST": {cutOff}, "GET": {sagaSays(404, `{}`)}})
	s := testbed.Start(t, api.Config(lookupRoute(", settle: 1ms")))
	s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	s.Crash()
	guardsSay(t, s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusConflict, "outcome-unknown"), "had accepted the call")
	if seen := api.Seen("POST"); len(seen) != 1 {
		t.Errorf("the upstream saw %+v", seen)
	}
}

func TestACachedAnswerProvesNoAbsence(t *testing.T) {
	for name, cache := range map[string]testbed.Handler{
		"recovered": func(w http.ResponseWriter, r *http.Request, _ int) {
			status := http.StatusNotFound
			if r.Header.Get("Cache-Control") == "no-cache" {
				status = http.StatusOK
			}
			testbed.Reply(w, status, `{}`)
		},
		"unknown": sagaSays(404, `{}`, "Age", "600"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": {cache}})
			s := testbed.Start(t, api.Config(lookupRoute(", settle: 1ms")))
			s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
			if retry := s.Call("POST", "/api/orders", `{}`); retry.Outcome() != name || len(api.Seen("POST")) != 1 {
				t.Errorf("the retry got %+v, and the upstream saw %+v", retry, api.Seen(""))
			}
		})
	}
}

func TestACachedAnswerIsNotWhatAnUndoRestores(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"GET": {sagaSays(200, `{}`, "Age", "40"), sagaSays(200, `{}`, "Age", "0")}})
	s := testbed.Start(t, api.Config("routes: [{name: edit, match: PATCH /plan, before: GET /plan}]"))
	guardsSay(t, s.Call("PATCH", "/api/plan", `{}`).IsProblem(t, http.StatusBadGateway, "not-sent"), "a cache")
	s.Call("PATCH", "/api/plan", `{}`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "GET /plan", "GET /plan", "PATCH /plan")
}

func TestAMissedAnswerGetsANewWindowAfterACrash(t *testing.T) {
	t.Parallel()
	const window = 4 * time.Second
	gate := make(sagaGate)
	api := sagaUpstream(t, sagaScript{"POST /missed": {gate.then(testbed.Created)}})
	s := testbed.Start(t, api.Config(fmt.Sprintf("routes: [{name: any, match: 'POST /{thing}', window: %s}]", window)))
	s.Call("POST", "/api/answered", `{}`).Is(t, http.StatusCreated, "executed")
	ctx, hangUp := context.WithCancel(t.Context())
	gone := make(chan testbed.Answer)
	go func() { gone <- testbed.Send(ctx, nil, "POST", s.URL("/api/missed"), `{}`) }()
	testbed.Eventually(t, "the call is sent", func() bool { return len(api.Seen("POST /missed")) == 1 })
	hangUp()
	<-gone
	close(gate)
	testbed.Eventually(t, "the answer is recorded", func() bool { return strings.Contains(s.Log(), `"path":"/missed"`) })
	s.Kill()
	time.Sleep(window)
	s.Serve()
	s.Call("POST", "/api/missed", `{}`).Is(t, http.StatusCreated, "replayed")
	s.Call("POST", "/api/answered", `{}`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /answered", "POST /missed", "POST /answered")
}

func TestALimitHoldsOutsideARun(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: coupon, match: POST /coupons, limit: 3}]"))
	var calls sync.WaitGroup
	for n := range 20 {
		calls.Go(func() {
			if a := s.Call("POST", "/api/coupons", fmt.Sprintf(`{"order":%d}`, n)); a.Outcome() != "executed" && a.Code() != "limit-reached" {
				t.Errorf("got %+v", a)
			}
		})
	}
	calls.Wait()
	s.Crash()
	s.Call("POST", "/api/coupons", `{"order":99}`).IsProblem(t, http.StatusForbidden, "limit-reached")
	api.Saw(t, "POST /coupons", "POST /coupons", "POST /coupons")
}
