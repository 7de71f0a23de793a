package drill

import (
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// This file does what an operator would do at a scratch sidecar's admin API.

const (
	pollInterval = 25 * time.Millisecond
	maxListed    = 10_000
)

// pause reports false if ctx ends first.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}

func effectsIn(ctx context.Context, api client.Client, state lifecycle.Label) []admin.Effect {
	page, _ := api.Effects(ctx, url.Values{"state": {string(state)}}, maxListed) // it fails only once ctx has ended
	return page.Effects
}

// decideApprovals answers each call that waits for approval, until the returned function is called.
func decideApprovals(ctx context.Context, api client.Client, approve func(context.Context, admin.Effect) bool) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var deciding sync.WaitGroup
	deciding.Go(func() {
		for pause(ctx) {
			for _, e := range effectsIn(ctx, api, lifecycle.LabelHeld) {
				if e.Approval == nil || e.Approval.State != lifecycle.ApprovalPending {
					continue
				}
				verb := "deny"
				if approve(ctx, e) {
					verb = "approve"
				}
				_, _ = client.Post[admin.EffectDetail](ctx, api, client.Path("effects", e.ID, verb), admin.Decision{By: "drill", Reason: "decided in a drill"}) // its run may have ended
			}
		}
	})
	return func() {
		cancel()
		deciding.Wait()
	}
}

// awaitQuiet waits until the sidecar has no send, job or undo under way, or for so long.
func awaitQuiet(ctx context.Context, api client.Client, longest time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	hasEffects := func(state lifecycle.Label) bool { return len(effectsIn(ctx, api, state)) > 0 }
	hasRuns := func(state lifecycle.Label) bool {
		page, _ := api.Runs(ctx, url.Values{"state": {string(state)}}, 1) // it fails only once ctx has ended
		return len(page.Runs) > 0
	}
	for slices.ContainsFunc([]lifecycle.Label{lifecycle.LabelSending, lifecycle.LabelRunning}, hasEffects) ||
		slices.ContainsFunc([]lifecycle.Label{lifecycle.LabelUndoing, lifecycle.LabelCommitting}, hasRuns) {
		if !pause(ctx) {
			return
		}
	}
}
