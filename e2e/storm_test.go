package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

var (
	stormKills = flag.Int("kills", 15, "how often the storm kills the sidecar")
	stormSeed  = flag.Uint64("storm-seed", 1, "the seed of the storm's calls and kills")
)

const stormConfig = `
    headers: {X-Life: "${env.LIFE}"}
defaults:
  undo:
    request: POST /refunds/${response.body.ref}
routes:
  - name: plain
    match: POST /plain/{ref}
  - name: findable
    match: POST /findable/{ref}
    lookup:
      request: GET /findable/${request.params.ref}
      found: lookup.status == 200
      absent: lookup.status == 404
      status: 201
      settle: 20ms
`

// stormBank is an upstream that deduplicates nothing. A ref names one intended charge.
type stormBank struct {
	mu               sync.Mutex
	charges, refunds map[string]int
	// absentIn has the last life of the sidecar that was told a charge is absent. A send from an
	// earlier life is then dropped: that is `settle` being kept, however slow the machine is.
	absentIn map[string]int

	arrived, cutCharges, cutRefunds atomic.Int64
	// While trap is set, the next charge clears it, and is held open until its connection breaks.
	trap atomic.Bool
}

func (b *stormBank) serve(w http.ResponseWriter, r *http.Request, n int) {
	ref, cut := path.Base(r.URL.Path), &b.cutCharges
	life, _ := strconv.Atoi(r.Header.Get("X-Life"))
	status := http.StatusCreated
	b.mu.Lock()
	switch {
	case r.Method == http.MethodGet && b.charges[ref] > 0:
		status = http.StatusOK
	case r.Method == http.MethodGet:
		status, b.absentIn[ref] = http.StatusNotFound, max(life, b.absentIn[ref])
	case strings.HasPrefix(r.URL.Path, "/refunds/"):
		b.refunds[ref]++
		cut = &b.cutRefunds
	case life >= b.absentIn[ref]:
		b.charges[ref]++
	}
	b.mu.Unlock()
	if r.Method == http.MethodPost {
		b.arrived.Add(1)
		held := time.After(time.Duration(n%20) * time.Millisecond)
		if cut == &b.cutCharges && b.trap.CompareAndSwap(true, false) {
			held = nil
		}
		select {
		case <-held:
		case <-r.Context().Done():
			cut.Add(1)
		}
	}
	// Some answers are large enough for the value log.
	testbed.Reply(w, status, fmt.Sprintf(`{"ref":%q,"n":%d,"pad":"%*s"}`, ref, n, n%3*3000, ""))
}

type stormLife struct{ number, url string }

type stormCharge struct {
	ref, route, run string
	answer          testbed.Answer
}

// stormJob is a few charges, in a run if it has an end.
type stormJob struct {
	run, end string
	charges  []stormCharge
}

type storm struct {
	t    *testing.T
	life atomic.Pointer[stormLife] // nil while no sidecar is up
	calm atomic.Bool
}

// insist is an agent's retry loop. It ends at a whole answer that does not ask for a retry.
func (st *storm) insist(path string, headers ...string) (a testbed.Answer) {
	for end := time.Now().Add(2 * time.Minute); time.Now().Before(end) && st.t.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
		if life := st.life.Load(); life != nil {
			a = testbed.Send(st.t.Context(), nil, "POST", life.url+path, `{}`, slices.Concat(headers, []string{"X-Life", life.number})...)
			if a.Err == nil && a.Header.Get("X-Should-Retry") != "true" && a.Status != http.StatusAccepted {
				break
			}
		}
	}
	return a
}

func (st *storm) charge(c stormCharge) testbed.Answer {
	headers := []string{"Idempotency-Key", c.ref}
	if c.run != "" {
		headers = sagaIn(c.run, headers...)
	}
	return st.insist("/api/"+c.route+"/"+c.ref, headers...)
}

func (st *storm) work(name string, random *rand.Rand) (jobs []stormJob) {
	for !st.calm.Load() {
		id, job := fmt.Sprint(name, "-", len(jobs)), stormJob{end: []string{"", "commit", "abort"}[random.IntN(3)]}
		if job.end != "" {
			job.run = id
		}
		for i := range 1 + random.IntN(3) {
			c := stormCharge{ref: fmt.Sprint(id, "-", i), route: []string{"plain", "findable"}[random.IntN(2)], run: job.run}
			var impatient sync.WaitGroup
			var twin testbed.Answer
			if random.IntN(4) == 0 {
				impatient.Go(func() { twin = st.charge(c) })
			}
			answer := st.charge(c)
			if impatient.Wait(); twin.Status == http.StatusCreated && twin.Body != answer.Body {
				st.t.Errorf("two calls for %s got %.80s and %.80s", c.ref, twin.Body, answer.Body)
			}
			c.answer = answer
			job.charges = append(job.charges, c)
		}
		if job.end != "" {
			path := "/_sidecar/runs/" + job.run + "/" + job.end + "?wait=10s"
			if job.end == "commit" && slices.ContainsFunc(job.charges, func(c stormCharge) bool { return c.answer.Status != http.StatusCreated }) {
				path += "&partial=true"
			}
			if a := st.insist(path); a.Status != http.StatusOK {
				st.t.Errorf("the %s of %s got %+v", job.end, job.run, a)
			}
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// audit holds what the job's caller was told to what the bank did, and adds to the totals.
func (st *storm) audit(s *testbed.Sidecar, bank *stormBank, job stormJob, totals map[string]int) {
	var run testbed.Run
	if job.run != "" {
		run = s.Run(job.run)
		totals["runs "+run.State]++
		if !slices.Contains(map[string][]string{"commit": {"committed"}, "abort": {"undone", "stuck"}}[job.end], run.State) {
			st.t.Errorf("after its %s, the run is %+v", job.end, run)
		}
	}
	for _, c := range job.charges {
		bank.mu.Lock()
		charges, refunds := bank.charges[c.ref], bank.refunds[c.ref]
		bank.mu.Unlock()
		totals["refunds"] += refunds
		first, again := c.answer, st.charge(c)
		listed := slices.ContainsFunc(run.NotUndone, func(n struct{ Effect, Reason string }) bool { return n.Effect == first.Effect() })
		fault := ""
		switch answered := first.Status == http.StatusCreated; {
		case charges > 1 || refunds > charges:
			fault = "happened twice"
		case answered && charges == 0:
			fault = "was answered, and never happened"
		case !answered && (first.Code() != "outcome-unknown" || c.route == "findable"):
			fault = "was not settled"
		case job.end != "abort" && refunds > 0:
			fault = "was undone unasked"
		case job.end == "abort" && charges > refunds && !listed:
			fault = "was left behind"
		case job.end == "abort" && again.Code() != "run-closed":
			fault = "was not refused after the abort"
		case job.end == "abort":
		case !answered && again.Code() != "outcome-unknown":
			fault = "did not stay unknown"
		case answered && (again.Status != first.Status || again.Body != first.Body || again.Effect() != first.Effect() ||
			again.Header.Get("Date") != first.Header.Get("Date") || again.Header.Get("Idempotent-Replayed") != "true"):
			fault = "is not replayed as it was answered"
		}
		if fault != "" {
			st.t.Errorf("%s %s: %d charges and %d refunds; it got %d %.200s, and now %d %.200s; its run is %+v",
				c.ref, fault, charges, refunds, first.Status, first.Body, again.Status, again.Body, run)
		}
		totals[first.Outcome()]++
	}
}

// For the long form: go test ./e2e -run Storm -kills 200 -v
func TestAStormOfKillsRepeatsNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	const callers = 12
	bank := &stormBank{charges: map[string]int{}, refunds: map[string]int{}, absentIn: map[string]int{}}
	s, st := testbed.New(t, testbed.NewUpstream(t, bank.serve).Config(stormConfig)), &storm{t: t}
	start := func(life int) {
		s.Env = []string{"LIFE=" + strconv.Itoa(life)}
		s.Serve()
		st.life.Store(&stormLife{strconv.Itoa(life), s.URL("")})
	}
	start(0)
	var working sync.WaitGroup
	t.Cleanup(func() { // for a start that is refused
		st.calm.Store(true)
		working.Wait()
	})
	jobs := make([][]stormJob, callers)
	for i := range jobs {
		working.Go(func() { jobs[i] = st.work(fmt.Sprint("caller", i), rand.New(rand.NewPCG(*stormSeed, uint64(i)))) })
	}

	// A kill is timed by the sends that have arrived, so a slow machine gets the same storm. One in
	// eight falls straight after the start, during recovery. Every third is sure to cut a charge off.
	random := rand.New(rand.NewPCG(*stormSeed, callers))
	for kill := 1; kill <= *stormKills; kill++ {
		due := bank.arrived.Load() + max(0, random.Int64N(120)-15)
		testbed.Eventually(t, "more sends arrive", func() bool { return bank.arrived.Load() >= due })
		cutBefore, aimed := bank.cutCharges.Load(), kill%3 == 1
		if aimed {
			bank.trap.Store(true)
			testbed.Eventually(t, "the bank holds a charge open", func() bool { return !bank.trap.Load() })
		}
		time.Sleep(time.Duration(random.IntN(5000)) * time.Microsecond)
		st.life.Store(nil)
		s.Kill()
		testbed.Eventually(t, "the kill cuts that charge off", func() bool { return !aimed || bank.cutCharges.Load() > cutBefore })
		start(kill)
	}
	st.calm.Store(true)
	working.Wait()

	totals := map[string]int{}
	for _, job := range slices.Concat(jobs...) {
		st.audit(s, bank, job, totals)
	}
	t.Logf("seed %d: %d kills cut off %d charges and %d refunds; %d effects answered (%d by a lookup), %d unknown; %d refunds; runs: %d committed, %d undone, %d stuck",
		*stormSeed, *stormKills, bank.cutCharges.Load(), bank.cutRefunds.Load(), totals["executed"]+totals["replayed"]+totals["recovered"], totals["recovered"],
		totals["unknown"], totals["refunds"], totals["runs committed"], totals["runs undone"], totals["runs stuck"])
	if bank.cutCharges.Load() == 0 {
		t.Error("no kill fell during a send, so the storm has shown nothing")
	}
}
