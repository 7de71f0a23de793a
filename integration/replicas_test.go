//go:build integration

package integration

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const replicaRoutes = `
store: {lease: 2s}
routes:
  - name: charge
    match: POST /charges
    key: [request.body.order]
    lookup:
      request: GET /charges?order=${request.body.order}
      found: lookup.status == 200
      absent: lookup.status == 404
      settle: 100ms
    undo:
      request: POST /charges/${response.body.id}/refund
  - {name: hold, match: POST /holds, key: [request.body.order], undo: {request: "DELETE /holds/${response.body.id}"}}
  - {name: payout, match: POST /payouts, key: [request.body.order], approval: {}}
  - {name: transfer, match: POST /transfers, key: [request.body.order], lock: account, limit: 5}
  - {name: note, match: POST /notes, key: none}
`

// gate is an upstream that holds back its answer to the first request with a prefix, until it is opened.
type gate struct {
	*testbed.Upstream
	open func()
}

func newGate(t *testing.T, prefix string) gate {
	opened, first := make(chan struct{}), make(chan struct{}, 1)
	first <- struct{}{}
	return gate{testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodGet {
			testbed.Reply(w, http.StatusNotFound, `{}`)
			return
		}
		if strings.HasPrefix(r.Method+" "+r.RequestURI, prefix) && len(first) > 0 {
			<-first
			select {
			case <-opened:
			case <-r.Context().Done():
			}
		}
		testbed.Created(w, r, n)
	}), sync.OnceFunc(func() { close(opened) })}
}

func (g gate) awaits(t *testing.T, prefix string) {
	t.Helper()
	testbed.Eventually(t, prefix+" arrives", func() bool { return len(g.Seen(prefix)) > 0 })
}

func (g gate) counts(t *testing.T, prefix string, want int) {
	t.Helper()
	if got := len(g.Seen(prefix)); got != want {
		t.Fatalf("the upstream saw %s %d times, want %d", prefix, got, want)
	}
}

func order(s *testbed.Sidecar, path, id string, headers ...string) testbed.Answer {
	return s.Call("POST", "/api"+path, fmt.Sprintf(`{"order":%q}`, id), headers...)
}

func later[T any](fn func() T) func() T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	return func() T { return <-result }
}

func command(t *testing.T, s *testbed.Sidecar, args ...string) string {
	t.Helper()
	out, err := s.Command(args...)
	if err != nil {
		t.Fatalf("sidecar %s: %v\n%s", args[0], err, out)
	}
	return out
}

func TestReplicas(t *testing.T) {
	db := startPostgres(t)
	for name, test := range map[string]func(*testing.T, *postgres){
		"a duplicate elsewhere waits for the first":       duplicateElsewhere,
		"any replica approves and aborts":                 decisionsAnywhere,
		"a pause holds on every one, and outlasts them":   pauseEverywhere,
		"agents are added one replica at a time":          agentsOnOneReplica,
		"two bulk retries at once undo each run once":     bulkRetryOnTwoReplicas,
		"locks and limits hold across them":               locksAndLimits,
		"an absence does not count while one may wake":    frozenSender,
		"an absence counts once it has restarted":         restartedSender,
		"a late answer that contradicts a person is told": contradiction,
		"a contradicted effect is not given another's":    contradictionAfterARetry,
		"another takes over an unwinding":                 takeOver,
		"a late answer to an undo lets the run go on":     frozenUndo,
		"a keyless retry is not taken for a new call":     keylessRetry,
		"identical keyless calls are each sent":           keylessCrowd,
		"twelve similar calls at once make one effect":    similarCrowd,
		"an observer leaves a run to the others":          observerAmongThem,
		"a link that dies in a commit holds nobody up":    cutInACommit,
		"no start forgets a ledger":                       forgetfulStarts,
		"a stop hands over at once":                       cleanStop,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, db)
		})
	}
}

func duplicateElsewhere(t *testing.T, db *postgres) {
	api := newGate(t, "POST /charges")
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	first := later(func() testbed.Answer { return order(fleet[0], "/charges", "a") })
	api.awaits(t, "POST /charges")
	second := later(func() testbed.Answer { return order(fleet[1], "/charges", "a") })
	order(fleet[2], "/holds", "meanwhile").Is(t, 201, "executed")
	api.open()
	if a, b := first().Is(t, 201, "executed"), second().Is(t, 201, "replayed"); a.Body != b.Body {
		t.Errorf("the answers are %s and %s", a.Body, b.Body)
	}
	api.counts(t, "POST /charges", 1)
}

func decisionsAnywhere(t *testing.T, db *postgres) {
	api := newGate(t, "none")
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	order(fleet[0], "/charges", "a", "Sidecar-Run", "r").Is(t, 201, "executed")
	order(fleet[1], "/holds", "a", "Sidecar-Run", "r").Is(t, 201, "executed")
	payout := later(func() testbed.Answer { return order(fleet[0], "/payouts", "a", "Sidecar-Run", "r") })
	testbed.Eventually(t, "the payout is held", func() bool { return len(fleet[1].Run("r").Effects) == 3 })
	command(t, fleet[1], "effects", "approve", fleet[1].Run("r").Effects[2].ID)
	payout().Is(t, 201, "executed")
	if run := fleet[2].Abort("r"); run.State != "undone" {
		t.Fatalf("the run is %+v", run)
	}
	api.Saw(t, "POST /charges", "POST /holds", "POST /payouts", "DELETE /holds/2", "POST /charges/1/refund")
}

func locksAndLimits(t *testing.T, db *postgres) {
	var inside sync.Mutex
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if !inside.TryLock() {
			t.Error("two transfers were sent at once")
			return
		}
		time.Sleep(20 * time.Millisecond)
		inside.Unlock()
		testbed.Created(w, r, n)
	})
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	var calls []func() testbed.Answer
	for i := range 36 {
		calls = append(calls, later(func() testbed.Answer {
			return order(fleet[i%3], "/transfers", fmt.Sprint(i), "Sidecar-Run", fmt.Sprint("run-", i%4))
		}))
	}
	got := map[string]int{}
	for _, call := range calls {
		a := call()
		got[a.Outcome()+a.Code()]++
	}
	if got["executed"] != 20 || got["refusedlimit-reached"] != 16 || len(api.Seen("")) != 20 {
		t.Errorf("four runs with a limit of five got %v, and the upstream saw %d", got, len(api.Seen("")))
	}
}

// interrupted has the first replica stopped in the middle of a charge, and returns once another has given it up.
func interrupted(t *testing.T, api gate, fleet []*testbed.Sidecar, stop func()) (first func() testbed.Answer, effect string) {
	t.Helper()
	first = later(func() testbed.Answer { return order(fleet[0], "/charges", "a") })
	api.awaits(t, "POST /charges")
	stop()
	for range 2 { // the second time, `settle` has passed
		retry := order(fleet[1], "/charges", "a").IsProblem(t, 409, "outcome-unknown")
		if effect = retry.Effect(); !strings.Contains(retry.Body, "may still send it") {
			t.Fatalf("the retry got %s", retry.Body)
		}
		testbed.Eventually(t, "it is looked up in the background", func() bool {
			return strings.Contains(command(t, fleet[1], "effects", "show", effect), "looked up")
		})
	}
	api.counts(t, "POST /charges", 1)
	return first, effect
}

func frozenSender(t *testing.T, db *postgres) {
	api := newGate(t, "POST /charges")
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	first, _ := interrupted(t, api, fleet, fleet[0].Freeze)
	api.open()
	fleet[0].Thaw()
	if a, b := first().Is(t, 201, "executed"), order(fleet[2], "/charges", "a").Is(t, 201, "replayed"); a.Body != b.Body {
		t.Errorf("the answers are %s and %s", a.Body, b.Body)
	}
	api.counts(t, "POST /charges", 1)
	testbed.Eventually(t, "it serves again", func() bool { return order(fleet[0], "/holds", "b").Status == 201 })
}

func restartedSender(t *testing.T, db *postgres) {
	api := newGate(t, "POST /charges") // it never acts on the first
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	interrupted(t, api, fleet, fleet[0].Kill)
	fleet[0].Serve()
	testbed.Eventually(t, "the retry is sent", func() bool { return order(fleet[1], "/charges", "a").Outcome() == "executed" })
	api.counts(t, "POST /charges", 2)
}

func contradiction(t *testing.T, db *postgres) {
	api, pager := newGate(t, "POST /charges"), testbed.NewUpstream(t, testbed.Created)
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes+"notify: {url: "+pager.URL+"}\n"))
	first, effect := interrupted(t, api, fleet, fleet[0].Freeze)
	command(t, fleet[2], "effects", "resolve", effect, "--as", "rejected", "--reason", "not in the dashboard")
	api.open()
	fleet[0].Thaw()
	first().IsProblem(t, 502, "outcome-unknown")
	testbed.Eventually(t, "a person is told", func() bool {
		return slices.ContainsFunc(pager.Seen(""), func(notice testbed.Seen) bool { return strings.Contains(notice.Body, `"event":"contradicted"`) })
	})
	if shown := command(t, fleet[1], "effects", "show", effect); !strings.Contains(shown, "the upstream answered 201") {
		t.Errorf("the late answer is not on record:\n%s", shown)
	}
}

func contradictionAfterARetry(t *testing.T, db *postgres) {
	api := newGate(t, "POST /charges")
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	first, effect := interrupted(t, api, fleet, fleet[0].Freeze)
	command(t, fleet[1], "effects", "resolve", effect, "--as", "rejected")
	order(fleet[1], "/charges", "a", "Sidecar-Run", "later").Is(t, 201, "executed")
	lookups := len(api.Seen("GET"))
	api.open()
	fleet[0].Thaw()
	first().IsProblem(t, 502, "outcome-unknown")
	testbed.Eventually(t, "it is left to a person", func() bool {
		return strings.Contains(command(t, fleet[1], "effects", "show", effect), "cannot tell the two apart")
	})
	api.counts(t, "GET", lookups)
}

func unwinding(t *testing.T, api gate, s *testbed.Sidecar, awaited string) {
	t.Helper()
	for _, path := range []string{"/holds", "/charges", "/holds"} {
		order(s, path, fmt.Sprint(len(api.Seen(""))), "Sidecar-Run", "r").Is(t, 201, "executed")
	}
	s.Call("POST", "/_sidecar/runs/r/abort", "").Is(t, 202, "")
	api.awaits(t, awaited)
}

func takeOver(t *testing.T, db *postgres) {
	api := newGate(t, "DELETE /holds/3")
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	unwinding(t, api, fleet[0], "DELETE /holds/3")
	fleet[0].Kill()
	testbed.Eventually(t, "the run is undone", func() bool { return fleet[1].Run("r").State == "undone" })
	api.Saw(t, "POST /holds", "POST /charges", "POST /holds", "DELETE /holds/3", "DELETE /holds/3", "POST /charges/2/refund", "DELETE /holds/1")
}

func frozenUndo(t *testing.T, db *postgres) {
	api := newGate(t, "POST /charges/2/refund")
	fleet, _ := db.fleet(t, 3, api.Config(replicaRoutes))
	unwinding(t, api, fleet[0], "POST /charges/2/refund")
	fleet[0].Freeze()
	testbed.Eventually(t, "the run is stuck", func() bool { return fleet[1].Run("r").State == "stuck" })
	api.open()
	fleet[0].Thaw()
	testbed.Eventually(t, "the run is undone", func() bool { return fleet[1].Run("r").State == "undone" })
	api.Saw(t, "POST /holds", "POST /charges", "POST /holds", "DELETE /holds/3", "POST /charges/2/refund", "DELETE /holds/1")
}

func keylessRetry(t *testing.T, db *postgres) {
	api := newGate(t, "POST /notes")
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	later(func() testbed.Answer { return order(fleet[0], "/notes", "a") })
	api.awaits(t, "POST /notes")
	fleet[0].Kill()
	order(fleet[1], "/notes", "a").IsProblem(t, 409, "outcome-unknown")
	api.counts(t, "POST /notes", 1)
	for i := range 4 {
		order(fleet[1], "/notes", "b").Is(t, 201, "executed")
		api.counts(t, "POST /notes", 2+i)
	}
}

func keylessCrowd(t *testing.T, db *postgres) {
	api := newGate(t, "none")
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	var callers sync.WaitGroup
	for i := range 6 {
		callers.Go(func() {
			for range 30 {
				order(fleet[i%2], "/notes", "same")
			}
		})
	}
	callers.Wait()
	api.counts(t, "POST /notes", 180)
}

func observerAmongThem(t *testing.T, db *postgres) {
	api := newGate(t, "none")
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	order(fleet[0], "/holds", "a", "Sidecar-Run", "r").Is(t, 201, "executed")
	fleet[1].Reload(api.Config(replicaRoutes + "mode: observe\n"))
	fleet[1].Call("POST", "/_sidecar/runs/r/abort", "")
	api.awaits(t, "DELETE /holds/1")
}

func cutInACommit(t *testing.T, db *postgres) {
	api := newGate(t, "none")
	fleet, links := db.fleet(t, 2, api.Config(replicaRoutes))
	links[0].cutWithin.Store(true)
	testbed.Eventually(t, "the renewal of a lease is cut short", links[0].cut.Load)
	time.Sleep(3 * time.Second) // the other's lease would have lapsed by now
	testbed.Eventually(t, "the other serves", func() bool { return order(fleet[1], "/holds", "a").Status == 201 })
}

func forgetfulStarts(t *testing.T, db *postgres) {
	api := newGate(t, "none")
	fleet, _ := db.fleet(t, 1, api.Config(replicaRoutes))
	local := testbed.Start(t, api.Config(replicaRoutes))
	check(t, errors.Join(fleet[0].Stop(), local.Stop()))
	local.Env, fleet[0].Env = fleet[0].Env, nil
	refusedStart(t, local, "would be left behind")
	refusedStart(t, fleet[0], "would not know the shared ledger's effects")
	for _, typo := range []string{"postgres:/me:hunter2@db/x", "me:hunter2@db/x", "host=db password=hunter2"} {
		if said := refusedCommand(t, local, "a URL that begins with", "migrate", "--from", "sidecar-data", "--to", typo); strings.Contains(said, "hunter2") {
			t.Errorf("it said: %s", said)
		}
	}
}

func cleanStop(t *testing.T, db *postgres) {
	api := newGate(t, "POST /charges/2/refund")
	fleet, _ := db.fleet(t, 2, api.Config(strings.Replace(replicaRoutes, "lease: 2s", "lease: 10m", 1)))
	unwinding(t, api, fleet[0], "POST /charges/2/refund")
	fleet[0].Terminate()
	testbed.Eventually(t, "the other has the run", func() bool { return strings.Contains(fleet[1].Log(), "run taken over") })
	api.open()
	check(t, fleet[0].Wait())
	testbed.Eventually(t, "the run is undone", func() bool { return fleet[1].Run("r").State == "undone" })
	api.Saw(t, "POST /holds", "POST /charges", "POST /holds", "DELETE /holds/3", "POST /charges/2/refund", "DELETE /holds/1")
}

func TestWhileTheDatabaseIsDownNothingGuardedIsSent(t *testing.T) {
	db, api := startPostgres(t), newGate(t, "none")
	fleet, links := db.fleet(t, 1, api.Config(replicaRoutes))
	s := fleet[0]
	order(s, "/holds", "before").Is(t, 201, "executed")
	for name, outage := range map[string][2]func(){
		"stopped": {db.Crash, func() { check(t, db.Start(t.Context())) }},
		"silent":  {func() { links[0].cut.Store(true) }, func() { links[0].cut.Store(false) }},
	} {
		outage[0]()
		sent := len(api.Seen("POST /holds"))
		replay := later(func() testbed.Answer { return order(s, "/holds", "before") })
		order(s, "/holds", name).IsProblem(t, 503, "ledger-unavailable")
		replay().IsProblem(t, 503, "ledger-unavailable")
		order(s, "/unguarded", name).Is(t, 201, "")
		if ready := s.Call("GET", "/_sidecar/readyz", ""); ready.Status != 503 {
			t.Errorf("with the database %s, readyz gave %d", name, ready.Status)
		}
		s.Call("GET", "/_sidecar/healthz", "").Is(t, 200, "")
		api.counts(t, "POST /holds", sent)
		outage[1]()
		testbed.Eventually(t, "service returns", func() bool { return order(s, "/holds", name).Outcome() == "executed" })
		order(s, "/holds", "before").Is(t, 201, "replayed")
		api.counts(t, "POST /holds", sent+1)
	}
}

// A pooler in transaction mode passes no notification on.
func TestReplicasBehindAPoolerWakeEachOtherByPolling(t *testing.T) {
	db, api := startPostgres(t), newGate(t, "POST /charges")
	url := db.URL(db.startPooler(t), db.newDatabase(t))
	config := api.Config(replicaRoutes + "defaults: {wait: 10m}\n")
	a, b := db.replica(t, url, config), db.replica(t, url, config)
	a.Serve()
	b.Serve()
	first := later(func() testbed.Answer { return order(a, "/charges", "a", "Sidecar-Run", "r") })
	api.awaits(t, "POST /charges")
	second := later(func() testbed.Answer { return order(b, "/charges", "a", "Sidecar-Run", "r") })
	order(b, "/holds", "meanwhile").Is(t, 201, "executed")
	api.open()
	first().Is(t, 201, "executed")
	second().Is(t, 201, "replayed")
	b.Abort("r")
	api.Saw(t, "POST /charges", "POST /holds", "POST /charges/1/refund")
}

func TestAReplicaThatCannotJoinSaysWhyAndChangesNothing(t *testing.T) {
	db, api := startPostgres(t), newGate(t, "none")
	database := db.newDatabase(t)
	url := db.URL(db.Addr, database)
	refused := func(url, want string, env ...string) {
		t.Helper()
		s := db.replica(t, url, api.Config(replicaRoutes))
		s.Env = append(s.Env, env...)
		if err := s.TryServe(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("want a refusal with %q and no password, got: %v", want, err)
		}
	}
	refused(url, "needs SIDECAR_SECRET", "SIDECAR_SECRET=")
	if tables := db.ask(t, database, "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'sidecar%'"); tables != 0 {
		t.Errorf("the refused start made %d tables", tables)
	}
	s := db.replica(t, url, api.Config(replicaRoutes))
	s.Serve()
	order(s, "/holds", "a").Is(t, 201, "executed")
	check(t, s.Stop())
	const versions = "SELECT sum(version % 1000000) FROM sidecar_ledger"
	before := db.ask(t, database, versions)
	refused(url, "does not match the ledger", "SIDECAR_SECRET=another secret, just as long as the right one")
	for password, want := range map[string]string{
		"hunter2": "password authentication failed", "hunter/2": "percent-encode", "2/hunter": "percent-encode", "2?hunter": "percent-encode",
		"2#hunter": "percent-encode", "hunter%2": "percent-encode", "hunter 2": "percent-encode", "2@hunter": "percent-encode",
	} {
		refused(strings.Replace(url, db.Password, password, 1), want)
	}
	refused(url+"&password=hunter2&connect_timeout=soon", "connect_timeout")
	refused("mysql://user:hunter2@localhost/db", "must begin with postgres://")
	db.ask(t, database, "INSERT INTO sidecar_schema (version_id, is_applied) VALUES (1000, true)")
	refused(url, "run a newer sidecar")
	if after := db.ask(t, database, versions); after != before {
		t.Error("a refused start wrote to the ledger")
	}
}

func pauseEverywhere(t *testing.T, db *postgres) {
	api := newGate(t, "none")
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	order(fleet[1], "/holds", "a").Is(t, 201, "executed")
	command(t, fleet[0], "pause")
	order(fleet[1], "/holds", "b").IsProblem(t, 503, "paused")
	for _, replica := range fleet {
		replica.Crash()
		order(replica, "/holds", "b").IsProblem(t, 503, "paused")
		order(replica, "/holds", "a").Is(t, 201, "replayed")
	}
	command(t, fleet[1], "resume")
	order(fleet[0], "/holds", "b").Is(t, 201, "executed")
	api.counts(t, "POST /holds", 2)
}

func agentsOnOneReplica(t *testing.T, db *postgres) {
	const token = "support-token-0123456789"
	api := newGate(t, "none")
	fleet, _ := db.fleet(t, 2, api.Config(replicaRoutes))
	inRun := []string{"Sidecar-Token", token, "Sidecar-Run", "job"}
	fleet[0].Configure(api.Config(replicaRoutes + "access: {agents: [{name: support, token: " + token + "}]}\n"))
	fleet[0].Call("GET", "/_sidecar/upstreams", "", inRun...).Is(t, 200, "")
	order(fleet[0], "/holds", "a", inRun...).Is(t, 201, "executed")
	testbed.Eventually(t, "the other replica knows the agent", func() bool { return order(fleet[1], "/holds", "a", inRun...).Status != 503 })
	order(fleet[1], "/holds", "a", inRun...).Is(t, 201, "replayed")
	api.counts(t, "POST /holds", 1)
	fleet[1].Call("POST", "/_sidecar/runs/job/abort", "", inRun...)
	api.awaits(t, "DELETE /holds/1")
}
