package admin

import (
	"cmp"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	// maxWaitingShown is how many of each kind an Attention lists.
	maxWaitingShown = 20
	// maxApprovalsRead limits the held effects that are read, since no index lists the undecided ones.
	maxApprovalsRead = 1000
)

// Attention lists what needs an operator.
type Attention struct {
	Unknown Waiting `json:"unknown"`
	Stuck   Waiting `json:"stuck"`
	// Held has the effects that wait for approval, but not those that wait for a commit or a retry.
	Held Waiting `json:"held"`
	// Contradicted has the effects whose late answer does not fit an earlier decision.
	Contradicted Waiting `json:"contradicted"`
	StuckRuns    []Run   `json:"stuck_runs"`
	// IdleRuns are open, have had no call for a while, and have something to send or to undo. IdleRunCount counts all such runs.
	IdleRuns     []Run `json:"idle_runs"`
	IdleRunCount int   `json:"idle_run_count"`
	Observing    bool  `json:"observing"`
	// ObservingReplicas is set if any replica on a shared ledger is in observe mode.
	ObservingReplicas *ReplicaCount `json:"observing_replicas,omitempty"`
	// ConfigRefused is true while this sidecar serves an older config than its file has.
	ConfigRefused bool `json:"config_refused,omitempty"`
}

// Waiting counts the effects of one kind, and lists the first few. If More is set, Count is a lower bound.
type Waiting struct {
	Count   int      `json:"count"`
	More    bool     `json:"more,omitempty"`
	Effects []Effect `json:"effects"`
}

func (a *api) attention(*http.Request) (int, any, error) {
	found := Attention{Observing: a.Engine.Policy().Observe, ConfigRefused: a.ConfigIsRefused()}
	err := a.Ledger.View(func(v *ledger.View) error {
		backlog, err := v.Backlog()
		if err != nil {
			return err
		}
		var errs [7]error
		found.ObservingReplicas, errs[6] = observingReplicas(v)
		found.Unknown, errs[0] = waitingIn(v, lifecycle.LabelUnknown, backlog)
		found.Stuck, errs[1] = waitingIn(v, lifecycle.LabelStuck, backlog)
		found.Held, errs[2] = awaitingApproval(v)
		found.StuckRuns, _, errs[3] = pageOfRuns(v, []lifecycle.Label{lifecycle.LabelStuck}, "", maxWaitingShown, false)
		found.Contradicted, errs[4] = waitingIn(v, lifecycle.LabelContradicted, backlog)
		found.IdleRuns, _, errs[5] = pageOfRuns(v, []lifecycle.Label{lifecycle.LabelIdle}, "", maxWaitingShown, false)
		found.IdleRunCount = backlog.Runs[lifecycle.LabelIdle]
		found.Observing = found.Observing || found.ObservingReplicas != nil
		return cmp.Or(cmp.Or(errs[:]...), a.addRunChoices(v, found.StuckRuns, found.IdleRuns),
			a.addChoices(v, found.Unknown.Effects, found.Stuck.Effects, found.Held.Effects, found.Contradicted.Effects))
	})
	for _, w := range []Waiting{found.Unknown, found.Stuck, found.Held, found.Contradicted} {
		a.prepareForDisplay(w.Effects)
	}
	return http.StatusOK, found, err
}

// waitingIn lists the newest first.
func waitingIn(v *ledger.View, state lifecycle.Label, backlog ledger.Backlog) (Waiting, error) {
	count := backlog.Effects[state].Count
	w := Waiting{Count: count, More: count >= ledger.MaxCounted, Effects: []Effect{}}
	ids, err := v.EffectIDs(state, "", maxWaitingShown)
	for _, id := range ids {
		e, err := v.NeedEffect(id)
		if err != nil {
			return w, err
		}
		w.Effects = append(w.Effects, effectOf(e))
	}
	return w, err
}

// awaitingApproval lists the earliest deadline first.
func awaitingApproval(v *ledger.View) (Waiting, error) {
	items, err := v.Queued(ledger.ApprovalQueue, "", time.Unix(1<<40, 0), maxApprovalsRead)
	w := Waiting{More: len(items) == maxApprovalsRead, Effects: []Effect{}}
	for _, item := range items {
		e, err := v.NeedEffect(item.ID)
		if err != nil {
			return w, err
		}
		if e.State != lifecycle.AwaitingApproval {
			continue
		}
		w.Count++
		if w.Count <= maxWaitingShown {
			w.Effects = append(w.Effects, effectOf(e))
		}
	}
	return w, err
}

func (a *api) duplicates(r *http.Request) (int, any, error) {
	spans := map[string]time.Duration{"hour": time.Hour, "day": 24 * time.Hour, "week": journal.MaxSpan}
	span, ok := spans[cmp.Or(r.URL.Query().Get("last"), "hour")]
	if !ok {
		return 0, nil, problem.New(problem.BadRequest, "last must be hour, day or week.")
	}
	if query := r.URL.Query(); query.Has("since") {
		since, err := time.Parse(time.RFC3339, query.Get("since"))
		since, now := since.Add(-a.Ledger.Skew()), a.Tasks.Now()
		if err != nil || query.Has("last") || now.Sub(since) > journal.MaxSpan {
			return 0, nil, problem.New(problem.BadRequest, "since must be an RFC 3339 time in the last week, and does not go with last.")
		}
		span = journal.SpanSince(since, now)
	}
	series, err := a.Journal.Counts(span)
	return http.StatusOK, series, err
}
