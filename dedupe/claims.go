package dedupe

import (
	"maps"
	"slices"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

type claimState int

const (
	claimGone       claimState = iota // nobody will record this send
	claimActive                       // it is under way here
	claimUnrecorded                   // it has ended, and its result is waiting for the ledger
	claimRemote                       // another replica is responsible for it
	claimLapsed                       // another replica was, and has lost its lease
)

// isAbandoned reports whether nobody can be waited for to record the claim's result.
func (s claimState) isAbandoned() bool { return s == claimGone || s == claimLapsed }

// claims knows which of the sends in the ledger this process is still responsible for. A claim is
// taken before it is written and released after its result is. So inside a transaction, a sending
// effect whose claim is this process's and is not here is an orphan for certain.
type claims struct {
	owner   string
	dropped sched.Signal // a claim was released with no result

	mu         sync.Mutex
	last       int64
	live       map[int64]claimState
	unrecorded []string
}

func (cs *claims) take() lifecycle.Claim {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.last++
	cs.live[cs.last] = claimActive
	return lifecycle.Claim{Owner: cs.owner, Number: cs.last}
}

func (cs *claims) set(c lifecycle.Claim, state claimState) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if state == claimGone {
		delete(cs.live, c.Number)
	} else {
		cs.live[c.Number] = state
	}
}

func (cs *claims) state(r ledger.Reader, c lifecycle.Claim) (claimState, error) {
	if c.Owner == cs.owner {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		return cs.live[c.Number], nil
	}
	switch status, err := r.ReplicaStatus(c.Owner); {
	case err == nil && status == ledger.Gone:
		return claimGone, nil
	case status == ledger.Silent:
		return claimLapsed, nil
	default:
		return claimRemote, err
	}
}

// setUnrecorded keeps a send's claim until the returned function is called.
func (cs *claims) setUnrecorded(c lifecycle.Claim, effect string) (release func()) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.live[c.Number], cs.unrecorded = claimUnrecorded, append(slices.Clip(cs.unrecorded), effect)
	return func() {
		cs.mu.Lock()
		defer cs.mu.Unlock()
		delete(cs.live, c.Number)
		i := slices.Index(cs.unrecorded, effect)
		cs.unrecorded = slices.Concat(cs.unrecorded[:i], cs.unrecorded[i+1:])
	}
}

// unrecordedEffects are those whose results this process is still trying to write. Their callers have had no answer,
// even if the ledger says otherwise, since a write that reported failure may have been made.
func (cs *claims) unrecordedEffects() []string {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return cs.unrecorded
}

// UndoClaim is this process's hold on one request of an undo.
type UndoClaim struct {
	lifecycle.Claim
	engine     *Engine
	checkLease func() error
}

// NewUndoClaim must come before the claim is written, and Release after its result is.
func (e *Engine) NewUndoClaim() UndoClaim {
	return UndoClaim{Claim: e.claims.take(), engine: e, checkLease: e.Ledger.LeaseCheck()}
}

func (c UndoClaim) Release() { c.engine.claims.set(c.Claim, claimGone) }

// IsAbandoned reports whether nobody can be waited for to record a claim. leaseLapsed is true if its replica may yet do so.
func (e *Engine) IsAbandoned(r ledger.Reader, c lifecycle.Claim) (abandoned, leaseLapsed bool, err error) {
	state, err := e.claims.state(r, c)
	return state.isAbandoned(), state == claimLapsed, err
}

func (e *Engine) IsSending() bool {
	e.claims.mu.Lock()
	defer e.claims.mu.Unlock()
	return slices.Contains(slices.Collect(maps.Values(e.claims.live)), claimActive)
}
