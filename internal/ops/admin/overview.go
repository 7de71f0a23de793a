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
	// maxApprovalsRead bounds the reading of held effects, since no index tells those that are unanswered.
	maxApprovalsRead = 1000
)

// Attention is what waits for a person.
type Attention struct {
	Unknown Waiting `json:"unknown"`
	Stuck   Waiting `json:"stuck"`
	// Held has those that wait for approval, and not those that wait for a commit or a retry.
	Held      Waiting `json:"held"`
	StuckRuns []Run   `json:"stuck_runs"`
	Observing bool    `json:"observing"`
}

// Waiting is the number of effects of one kind, and the first of them. With More, Count is where the counting stopped.
type Waiting struct {
	Count   int      `json:"count"`
	More    bool     `json:"more,omitempty"`
	Effects []Effect `json:"effects"`
}

func (a *api) attention(*http.Request) (int, any, error) {
	found := Attention{Observing: a.Engine.Policy().Observe}
	err := a.Ledger.View(func(v *ledger.View) error {
		backlog, err := v.Backlog()
		if err != nil {
			return err
		}
		var errs [4]error
		found.Unknown, errs[0] = waitingIn(v, lifecycle.LabelUnknown, backlog)
		found.Stuck, errs[1] = waitingIn(v, lifecycle.LabelStuck, backlog)
		found.Held, errs[2] = awaitingApproval(v)
		found.StuckRuns, _, errs[3] = pageOfRuns(v, []lifecycle.Label{lifecycle.LabelStuck}, "", maxWaitingShown, false)
		return cmp.Or(errs[:]...)
	})
	a.prepareForDisplay(found.Unknown.Effects)
	a.prepareForDisplay(found.Stuck.Effects)
	a.prepareForDisplay(found.Held.Effects)
	return http.StatusOK, found, err
}

// waitingIn lists from the newest.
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

// awaitingApproval lists from the one that runs out first.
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
		if w.Count++; w.Count <= maxWaitingShown {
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
	series, err := a.Journal.Counts(span)
	return http.StatusOK, series, err
}
