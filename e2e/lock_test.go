package e2e

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const lockRoutes = `routes:
  - name: edit
    match: PATCH /records/{id}
    lock: record-${request.params.id}
    before: GET /records/${request.params.id}
    undo: {request: 'PUT /records/${request.params.id}', body: '${before.body}'}
  - {name: note, match: POST /notes, lock: 'record-${request.body.record}'}
  - {name: hasty, match: POST /hasty, lock: record-1, wait: 20ms}
  - {name: held, match: POST /held, lock: record-1, wait: 1ms, approval: true}
  - {name: mail, match: POST /mails, lock: record-1, defer: true}
`

func TestFiveWritersUnderOneLockNeverOverlap(t *testing.T) {
	t.Parallel()
	var inside atomic.Int32
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if inside.Add(1) > 1 {
			t.Errorf("%s %s overlaps with another request", r.Method, r.URL)
		}
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(10 * time.Millisecond) // room for an overlap
		inside.Add(-1)
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config(lockRoutes))
	var calls []<-chan testbed.Answer
	for i := range 5 {
		for range 2 { // each with its retry
			calls = append(calls, sagaLater(t, s, "PATCH", "/api/records/1", `{}`, sagaIn(fmt.Sprint("r", i))...))
		}
		calls = append(calls, sagaLater(t, s, "POST", "/api/notes", fmt.Sprintf(`{"record":1,"n":%d}`, i)))
		s.Call("POST", "/api/mails", `{}`, sagaIn(fmt.Sprint("m", i))...).Is(t, http.StatusAccepted, "deferred")
	}
	guardsGet(t, calls, map[string]int{"executed": 10, "replayed": 5})

	calls = nil
	for i := range 5 {
		calls = append(calls, sagaLater(t, s, "POST", fmt.Sprintf("/_sidecar/runs/r%d/abort?wait=60s", i), ""),
			sagaLater(t, s, "POST", fmt.Sprintf("/_sidecar/runs/m%d/commit?wait=60s", i), ""))
	}
	for _, call := range calls {
		(<-call).Is(t, http.StatusOK, "")
	}
	for _, line := range []string{"GET", "PATCH", "POST /notes", "PUT", "POST /mails"} {
		if got := len(api.Seen(line)); got != 5 {
			t.Errorf("the upstream saw %s %d times, want 5", line, got)
		}
	}
}

func TestALockIsHeldWhileSendingOrUndoingAndOutlastsACrash(t *testing.T) {
	t.Parallel()
	gate := make(sagaGate)
	api := sagaUpstream(t, sagaScript{"POST /notes": {sagaHang}, "PUT": {sagaHang, gate.then(testbed.Created)}})
	s := testbed.Start(t, api.Config(lockRoutes))
	hasty := func(body string) testbed.Answer { return s.Call("POST", "/api/hasty", body) }
	approvalHeld(t, s.Call("POST", "/api/held", `{}`))
	s.Call("POST", "/api/mails", `{}`, sagaIn("m")...).Is(t, http.StatusAccepted, "deferred")
	hasty(`1`).Is(t, http.StatusCreated, "executed")

	sagaLater(t, s, "POST", "/api/notes", `{"record":1}`)
	sagaArrived(t, api, "POST /notes", 1)
	refusalIs(t, hasty(`2`).IsProblem(t, http.StatusConflict, "locked"), "refused", true)
	hasty(`1`).Is(t, http.StatusCreated, "replayed")
	s.Call("PATCH", "/api/records/2", `{}`).Is(t, http.StatusCreated, "executed")
	s.Crash() // the holder is unknown now, and may still be at work
	hasty(`2`).IsProblem(t, http.StatusConflict, "locked")
	holder := s.Call("POST", "/api/notes", `{"record":1}`).Effect()
	backupCommand(t, s, false, "rejected", "effects", "resolve", holder, "--as", "rejected", "--reason", "not there")
	hasty(`2`).Is(t, http.StatusCreated, "executed")

	s.Call("PATCH", "/api/records/1", `{}`, sagaIn("r")...).Is(t, http.StatusCreated, "executed")
	sagaBeginAbort(t, s, "r")
	sagaArrived(t, api, "PUT", 1)
	s.Crash()
	hasty(`3`).IsProblem(t, http.StatusConflict, "locked")
	close(gate)
	sagaIs(t, s.Abort("r"), "undone: undone")
	hasty(`3`).Is(t, http.StatusCreated, "executed")
}

func TestALockIsKeptWhileAnUnansweredSendMayBeAtWork(t *testing.T) {
	t.Parallel()
	failed := func(w http.ResponseWriter, _ *http.Request, _ int) { w.WriteHeader(http.StatusInternalServerError) }
	api := sagaUpstream(t, sagaScript{"POST /slow": {sagaHang, testbed.Created}, "PUT /slow": {sagaHang, testbed.Created}, "POST /notes": {failed}})
	s := testbed.Start(t, api.Config(lockRoutes+`  - {name: slow, match: POST /slow, lock: record-1, timeout: 1s, upstream_key: {header: Idempotency-Key}}
  - {name: put, match: PUT /slow, lock: record-1, timeout: 1s}
`))
	for _, method := range []string{"POST", "PUT"} {
		hasty := func() testbed.Answer { return s.Call("POST", "/api/hasty", `{}`, "Idempotency-Key", "after-"+method) }
		if a := s.Call(method, "/api/slow", `{}`); a.Code() != "outcome-unknown" {
			t.Fatalf("got %+v", a)
		}
		hasty().IsProblem(t, http.StatusConflict, "locked")
		s.Call(method, "/api/slow", `{}`).Is(t, http.StatusCreated, "executed")
		hasty().Is(t, http.StatusCreated, "executed")
	}

	s.Call("POST", "/api/notes", `{"record":1}`).Is(t, http.StatusInternalServerError, "unknown") // the upstream is done with it
	s.Call("POST", "/api/hasty", `3`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /slow", "POST /slow", "POST /hasty", "PUT /slow", "PUT /slow", "POST /hasty", "POST /notes", "POST /hasty")
}
