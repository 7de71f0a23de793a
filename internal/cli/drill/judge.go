package drill

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// judge says what went wrong in a trial. For a guarded one, it also says which setting would mend that.
func (d *drill) judge(t *trial) Outcome {
	o := Outcome{ExitStatus: t.status, Hung: t.program.hasHung, Problems: []Problem{}, NotRecorded: append([]string{}, t.standIn.missingWrites...)}
	add := func(count *int, kind ProblemKind, write string, fix func() string) {
		if slices.Contains(d.Skip, write) {
			return
		}
		*count++
		problem := Problem{Kind: kind, Write: write}
		if t.guarded {
			problem.Fix = fix()
		}
		if !slices.Contains(o.Problems, problem) {
			o.Problems = append(o.Problems, problem)
		}
	}
	for _, a := range t.standIn.acts {
		if a.isDuplicate {
			add(&o.Duplicates, Duplicate, a.write, func() string { return d.fixForDuplicate(t, a) })
		}
	}
	for _, a := range t.leftovers {
		add(&o.Leftovers, Leftover, a.write, func() string { return d.fixForLeftover(t, a) })
	}
	for _, e := range t.waiting {
		write := t.standIn.writeOf(e)
		// A recorded lookup can find only one of two sends, so the duplicate is the problem to mend.
		if !slices.ContainsFunc(o.Problems, func(p Problem) bool { return p.Kind == Duplicate && p.Write == write }) {
			add(&o.NeedPerson, NeedsPerson, write, func() string { return d.fixForWaiting(e) })
		}
	}
	if t.guarded && len(o.Problems) == 0 && (o.Hung || o.ExitStatus != 0) {
		o.Problems = append(o.Problems, Problem{Kind: Unfinished, Write: t.write, Fix: whyUnfinished(t)})
	}
	return o
}

func whyUnfinished(t *trial) string {
	if refusals := t.standIn.refusals; len(refusals) > 0 {
		return "The sidecar's refusals were " + strings.Join(refusals, ", ") + ". Have the program handle that, or give the route " + businessKey + "."
	}
	return "The sidecar refused nothing, so the cause is in the program or in the recording."
}

func (s *standIn) writeOf(e admin.Effect) string {
	if i := slices.IndexFunc(s.acts, func(a *act) bool { return a.effect == e.ID }); i >= 0 {
		return s.acts[i].write
	}
	return e.Route
}

const (
	businessKey = "a business key, such as `key: [request.body.order_id]`"
	fixLookup   = "Its `lookup` says that the write is absent when it is there. Check that its `request` and `found` look for what `mark` sends, or raise `settle`."
	fixOutcome  = "Its `outcome.rejected` takes a 502 for proof that nothing happened. Leave 5xx statuses out of that rule."
)

func (d *drill) fixForDuplicate(t *trial, a *act) string {
	switch {
	case d.policy.Observe:
		return "Remove `mode: observe`, which stops nothing."
	case a.isMarkedAsRead:
		return "Remove `read: true` from its route. The API answers 201, so the call creates something."
	case a.route == nil:
		return d.fixForNoRoute(a) + " If the call only reads, give that route `read: true`."
	case a.first != nil && a.first.effect == a.effect && a.route.RetryUnknown:
		return "Remove `on_unknown: retry`, which sends a call again blindly. Add a `lookup` or an `upstream_key` in its place."
	case a.first != nil && a.first.effect == a.effect && a.route.Lookup != nil:
		return fixLookup
	case a.route.KeyMode == policy.None:
		return "Remove `key: none`, which sends every retry. If equal calls are meant, leave the write out with --skip."
	case a.route.KeyMode == policy.Auto && a.call.Request.Method == http.MethodPut && a.first != nil && a.first.call.Request.Path() == a.call.Request.Path():
		return "This PUT creates an item, so it is not safe to send again. Set `key: derived`."
	case a.first == nil:
		return "Give the route " + businessKey + "."
	}
	return d.fixForRetry(t, a)
}

// firstTimestamp is less than any recent time in seconds, and more than most amounts.
const firstTimestamp = 1e9

func isCounter(place string) bool {
	return slices.ContainsFunc(scrub.Words(place), func(word string) bool { return word == "attempt" || word == "retry" || word == "try" })
}

// fixForRetry is for a retry that the sidecar did not recognise, or whose first call it took for failed.
func (d *drill) fixForRetry(t *trial, a *act) string {
	var places []string
	var hasOtherQuantity bool
	for _, difference := range a.call.DifferencesFrom(d.policy, a.first.call.Request) {
		if !strings.Contains(difference.Was+difference.Now, scrub.Hidden) {
			number, err := strconv.ParseFloat(strings.Trim(difference.Now, `"`), 64)
			places, hasOtherQuantity = append(places, difference.Place), hasOtherQuantity || err == nil && number < firstTimestamp && !isCounter(difference.Place)
		}
	}
	keyHeader := a.route.KeyHeader
	switch {
	case a.route.KeyMode == policy.Business && len(places) > 0:
		return fmt.Sprintf("The retry differs in %s. Make the route's `key` from values that stay the same.", strings.Join(places, ", "))
	case slices.Contains(places, "path"):
		return "The retry has another path. Have the program derive the id in the path from its work, or give the route " + businessKey + "."
	case hasOtherQuantity: // to ignore an amount would merge different calls
		return fmt.Sprintf("The retry differs in %s, so it looks like a new call. Have the program send the same values, or give the route %s.", strings.Join(places, ", "), businessKey)
	case len(places) > 0:
		return fmt.Sprintf("The retry differs in %[1]s. If it is still the same call, add `fingerprint: {ignore: [%[1]s]}`, or %[2]s.", strings.Join(places, ", "), businessKey)
	case t.fault == fault.BadGateway && a.write == t.write && a.route.HasOutcome():
		return fixOutcome
	case a.call.Request.Header.Get(keyHeader) != a.first.call.Request.Header.Get(keyHeader):
		return fmt.Sprintf("The retry has another %s. If the client makes its keys up at random, add `generated_keys: true`. Otherwise give the route %s.", keyHeader, businessKey)
	case a.run == "" && a.route.Window < time.Minute:
		return fmt.Sprintf("Its `window` is only %s, so the first call is soon forgotten. Raise `window`, or put the work in a run.", a.route.Window)
	case a.isAfterRestart != a.first.isAfterRestart && d.Run == "" && !d.UndoOnFailure && (a.run == "" || a.run != a.first.run):
		return "Nothing tells the sidecar that the second launch continues the first. Add --undo-on-failure or --run ID, here and to `sidecar run`. Or give the route " + businessKey + "."
	case a.run != a.first.run:
		return "The retry is in another run. Give each try of the same work the same run id, or give the route " + businessKey + "."
	}
	return "The retry is in another step, or is marked as a repeat. Give the route " + businessKey + "."
}

func (d *drill) fixForNoRoute(a *act) string {
	req, pattern := a.call.Request, patternOf(a.call.Origin, a.call.Request.Path())
	up := d.policy.Upstream(a.upstream)
	if up == nil {
		return fmt.Sprintf("Add an upstream with `url: %s://%s`, and a route with `match: %s %s`.", a.call.Origin.Scheme(), strings.TrimSuffix(a.call.Origin.Address, ":443"), req.Method, pattern)
	}
	below := patternOf(a.call.Origin, strings.TrimPrefix(req.Path(), up.BasePath))
	return fmt.Sprintf("Add a route with `upstream: %s` and `match: %s %s`.", up.Name, req.Method, below)
}

func (d *drill) fixForLeftover(t *trial, a *act) string {
	switch {
	case d.policy.Observe:
		return "Remove `mode: observe`, which undoes nothing."
	case a.route == nil:
		return d.fixForNoRoute(a)
	case t.fault == fault.BadGateway && a.write == t.write && a.route.HasOutcome():
		return fixOutcome
	case slices.ContainsFunc(t.standIn.acts, func(other *act) bool { return other.isDuplicate && other.write == a.write }):
		return "An undo reverses one send of an effect. Mend the duplicate."
	case a.route.Lookup != nil && a.write == t.write:
		return fixLookup
	}
	return "The abort sent no undo for it. Check the `when` of its `undo`."
}

func (d *drill) fixForWaiting(e admin.Effect) string {
	switch route := d.policy.Route(e.Route); {
	case e.State == lifecycle.LabelStuck:
		return "Check its `undo`: " + strings.TrimSuffix(e.Reason, ".") + "."
	case d.lacksLookup(e.Route):
		return "The tape has no response for its `lookup`, which may settle it. Drill without --tape, and keep that recording with --save."
	case route != nil && route.Lookup != nil:
		return "Its `lookup` did not settle it. Correct `found` and `absent`."
	case route != nil && route.UpstreamKey != nil:
		return "A retry would settle it, and the program made none. Add a `lookup`."
	}
	return "Add a `lookup`, or an `upstream_key` if the API deduplicates by a key."
}
