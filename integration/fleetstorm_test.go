//go:build integration

package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

var stormRounds = flag.Int("rounds", 2, "how often the fleet's storm goes through its faults")

const stormRoutes = `
store: {lease: 2s}
defaults: {wait: 1s, timeout: 20s}
routes:
  - name: charge
    match: POST /charges
    key: [request.body.order]
    lookup:
      request: GET /charges?order=${request.body.order}
      found: lookup.status == 200
      absent: lookup.status == 404
      status: 201
      settle: 2s
    undo:
      request: POST /charges/${response.body.id}/refund
`

// bank deduplicates nothing.
type bank struct {
	mu      sync.Mutex
	charges map[string][]int // by order
	refunds map[string]int   // by charge
}

func (b *bank) serve(w http.ResponseWriter, r *http.Request, n int) {
	var body struct{ Order string }
	_ = json.NewDecoder(r.Body).Decode(&body)
	status := http.StatusCreated
	b.mu.Lock()
	if found := b.charges[r.URL.Query().Get("order")]; r.Method == http.MethodGet && found != nil {
		status, n = http.StatusOK, found[0]
	} else if r.Method == http.MethodGet {
		status = http.StatusNotFound
	} else if charge, ok := strings.CutSuffix(r.URL.Path, "/refund"); ok {
		b.refunds[strings.TrimPrefix(charge, "/charges/")]++
	} else {
		b.charges[body.Order] = append(b.charges[body.Order], n)
	}
	b.mu.Unlock()
	time.Sleep(time.Duration(n%40) * time.Millisecond) // so that faults find sends under way
	testbed.Reply(w, status, fmt.Sprintf(`{"id":%d}`, n))
}

// A run has one order, which is charged, and which callers race to commit and to abort.
type (
	stormCall struct{ run, what string }
	// stormAnswer is "" if the caller cannot know what came of it. Else it is ok, closed, executed or replayed.
	stormAnswer struct{ outcome, body string }
	// stormState has "?" for the body of a charge whose answer nobody has seen yet.
	stormState struct{ body, ended string }
)

var stormModel = (&porcupine.NondeterministicModel{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byRun := map[string][]porcupine.Operation{}
		for _, op := range history {
			run := op.Input.(stormCall).run
			byRun[run] = append(byRun[run], op)
		}
		for _, part := range byRun {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() []any { return []any{stormState{}} },
	Step: func(state, input, output any) []any {
		s, what, a := state.(stormState), input.(stormCall).what, output.(stormAnswer)
		when := func(holds bool, next stormState) []any {
			if holds {
				return []any{next}
			}
			return nil
		}
		free := s.body == "" && s.ended == ""
		switch {
		case what != "charge" && a.outcome == "":
			return append(when(s.ended == "", stormState{s.body, what}), s)
		case what != "charge" && a.outcome == "ok":
			return when(s.ended == "" || s.ended == what, stormState{s.body, what})
		case what != "charge":
			return when(s.ended != "" && s.ended != what, s)
		case a.outcome == "":
			return append(when(free, stormState{"?", ""}), s)
		case a.outcome == "executed":
			return when(free, stormState{a.body, ""})
		case a.outcome == "replayed":
			return when(s.ended != "abort" && (s.body == "?" || s.body == a.body), stormState{a.body, s.ended})
		}
		// What may have been charged may also have been found absent.
		return when(s.ended == "abort" || s.ended == "commit" && (s.body == "" || s.body == "?"), s)
	},
}).ToModel()

type storm struct {
	t         *testing.T
	addresses [3]atomic.Value
	began     time.Time
	mu        sync.Mutex
	history   []porcupine.Operation
	runs      atomic.Int64
}

func (s *storm) call(replica int, c stormCall) stormAnswer {
	path, body := "/_sidecar/runs/"+c.run+"/"+c.what, ""
	if c.what == "charge" {
		path, body = "/api/charges", fmt.Sprintf(`{"order":%q}`, c.run)
	}
	op := porcupine.Operation{Input: c, Call: int64(time.Since(s.began))}
	got := testbed.Send(s.t.Context(), nil, "POST", "http://"+s.addresses[replica].Load().(string)+path, body, "Sidecar-Run", c.run)
	var a stormAnswer
	switch op.Return = int64(time.Since(s.began)); {
	case got.Err != nil && strings.Contains(got.Err.Error(), "connection refused"), got.Code() == "in-flight", got.Code() == "not-sent", got.Code() == "run-incomplete":
		return a
	case got.Err != nil, got.Code() == "ledger-unavailable", got.Code() == "outcome-unknown", got.Code() == "overloaded":
		op.Return = math.MaxInt64
	case got.Code() == "run-closed":
		a.outcome = "closed"
	case got.Status >= 300:
		s.t.Errorf("%v got %d %s", c, got.Status, got.Body)
	case c.what != "charge":
		a.outcome = "ok"
	default:
		a = stormAnswer{strings.Replace(got.Outcome(), "recovered", "replayed", 1), got.Body}
	}
	op.Output = a
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history = append(s.history, op)
	return a
}

// play sends a run's calls at once, to any replicas. It does not wait for one that is frozen.
func (s *storm) play(random *rand.Rand, calls *sync.WaitGroup) {
	run := fmt.Sprint("order-", s.runs.Add(1))
	for _, what := range []string{"charge", "charge", "charge", "charge", "commit", "abort"}[:4+random.IntN(3)] {
		replica, delay := random.IntN(3), time.Duration(random.IntN(60))*time.Millisecond
		if what != "charge" {
			delay *= 3
		}
		calls.Go(func() {
			time.Sleep(delay)
			s.call(replica, stormCall{run, what})
		})
	}
}

func TestThreeReplicasKeepThePromisesThroughKillsFreezesCutsAndRestarts(t *testing.T) {
	db, b := startPostgres(t), &bank{charges: map[string][]int{}, refunds: map[string]int{}}
	fleet, links := db.fleet(t, 3, testbed.NewUpstream(t, b.serve).Config(stormRoutes))
	s := &storm{t: t, began: time.Now()}
	for i, replica := range fleet {
		s.addresses[i].Store(replica.Listen)
	}
	var calls sync.WaitGroup
	var calm atomic.Bool
	defer calls.Wait()
	defer calm.Store(true)
	calls.Go(func() {
		for random := rand.New(rand.NewPCG(9, 9)); !calm.Load() && s.runs.Load() < int64(*stormRounds)*5000; time.Sleep(20 * time.Millisecond) {
			s.play(random, &calls)
		}
	})
	ready := func() {
		for _, replica := range fleet {
			testbed.Eventually(t, "every replica is ready", func() bool { return replica.Call("GET", "/_sidecar/readyz", "").Status == 200 })
		}
		time.Sleep(time.Second)
	}
	const pastTheLease = 3500 * time.Millisecond
	for round := range *stormRounds {
		for i, replica := range fleet {
			ready()
			replica.Crash()
			s.addresses[i].Store(replica.Listen)
		}
		ready()
		fleet[round%3].Freeze()
		time.Sleep(pastTheLease)
		fleet[round%3].Thaw()
		ready()
		links[(round+1)%3].cut.Store(true)
		time.Sleep(2 * pastTheLease)
		links[(round+1)%3].cut.Store(false)
		ready()
		db.Crash()
		time.Sleep(time.Duration(round%2) * pastTheLease)
		check(t, db.Start(t.Context()))
	}
	ready()
	calm.Store(true)
	calls.Wait()
	s.settle(b, fleet)

	if result := porcupine.CheckOperationsTimeout(stormModel, s.history, 5*time.Minute); result != porcupine.Ok {
		for _, part := range stormModel.Partition(s.history) {
			if !porcupine.CheckOperations(stormModel, part) {
				t.Errorf("not linearizable: %+v", part)
			}
		}
		t.Fatalf("porcupine says %s", result)
	}
	logs := fleet[0].Log() + fleet[1].Log() + fleet[2].Log()
	givenUp := strings.Count(logs, `"msg":"recovery"`)
	t.Logf("%d calls in %d runs made %d charges and %d refunds; %d sends were given up, and %d runs taken over",
		len(s.history), s.runs.Load(), len(b.charges), len(b.refunds), givenUp, strings.Count(logs, "run taken over"))
	if givenUp == 0 || len(b.refunds) == 0 || !strings.Contains(logs, "lease expired and is now renewed") {
		t.Error("the faults missed the sends")
	}
}

// settle asks for each charge once more, and holds the ledger and every answer against the bank.
func (s *storm) settle(b *bank, fleet []*testbed.Sidecar) {
	t, answered, asked := s.t, map[string]string{}, map[string]bool{}
	for _, op := range s.history {
		c, a := op.Input.(stormCall), op.Output.(stormAnswer)
		if asked[c.run] = asked[c.run] || c.what == "abort"; a.body != "" {
			answered[c.run] = a.body
		}
	}
	states := map[string]string{}
	for run := range asked {
		var last stormAnswer
		testbed.Eventually(t, run+" is settled", func() bool {
			last = s.call(len(states)%3, stormCall{run, "charge"})
			return last.outcome != ""
		})
		testbed.Eventually(t, run+" is at rest", func() bool {
			states[run] = fleet[0].Run(run).State
			return states[run] != "undoing"
		})
		if aborted := states[run] == "undone" || states[run] == "stuck"; !aborted && answered[run] != "" && last.body != answered[run] {
			t.Errorf("%s was answered with %s, and now with %+v", run, answered[run], last)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for run, state := range states {
		charges := b.charges[run]
		if len(charges) > 1 || answered[run] != "" && (charges == nil || answered[run] != fmt.Sprintf(`{"id":%d}`, charges[0])) {
			t.Errorf("%s was answered with %q, and has the charges %v", run, answered[run], charges)
		} else if charges != nil {
			refunds := b.refunds[fmt.Sprint(charges[0])]
			if refunds > 1 || state != "stuck" && (refunds == 1) != (state == "undone") || refunds > 0 && !asked[run] {
				t.Errorf("%s is %s, and has %d refunds", run, state, refunds)
			}
		}
	}
}

func TestTheStormsModelRefusesWhatItShould(t *testing.T) {
	charge, abort := stormCall{"r", "charge"}, stormCall{"r", "abort"}
	for name, history := range map[string][]any{
		"two sends":               {charge, stormAnswer{"executed", "1"}, charge, stormAnswer{"executed", "2"}},
		"another answer":          {charge, stormAnswer{"executed", "1"}, charge, stormAnswer{"replayed", "2"}},
		"a replay of nothing":     {charge, stormAnswer{"replayed", "1"}},
		"a replay after an abort": {charge, stormAnswer{"executed", "1"}, abort, stormAnswer{outcome: "ok"}, charge, stormAnswer{"replayed", "1"}},
		"both ends":               {abort, stormAnswer{outcome: "ok"}, stormCall{"r", "commit"}, stormAnswer{outcome: "ok"}},
	} {
		var ops []porcupine.Operation
		for i := 0; i < len(history); i += 2 {
			ops = append(ops, porcupine.Operation{Input: history[i], Output: history[i+1], Call: int64(i), Return: int64(i + 1)})
		}
		if porcupine.CheckOperations(stormModel, ops) || !porcupine.CheckOperations(stormModel, ops[:len(ops)-1]) {
			t.Errorf("%s: the model does not refuse exactly the last call", name)
		}
	}
}
