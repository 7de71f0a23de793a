package compensation

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// maxSideBySide bounds the `order: any` undos of one run that are under way beside the one whose turn it is.
const maxSideBySide = 8

type progress int

const (
	pending progress = iota
	running
	dealtWith
	blocked // it needs a person
	failed  // the ledger did, and the pass starts again
)

type place struct {
	entry    ledger.Entry
	anyOrder bool
	locks    bool
	progress progress
}

// pass is one walk over an aborted run, whose entries can no longer change.
type pass struct {
	runs  *Runs
	run   string
	ended sched.Signal

	mu      sync.Mutex
	places  []*place // last to first
	first   int      // those before it are dealt with
	running int
	err     error
}

// unwind drops what is held, deals with every effect that it can, and then closes the run or makes it stuck.
func (r *Runs) unwind(id string) error {
	p := &pass{runs: r, run: id, ended: sched.NewSignal()}
	var held []ledger.Entry
	var holders []*place
	err := r.Ledger.View(func(v *ledger.View) error {
		run, err := r.own(v.Reader, id)
		if err != nil {
			return err
		}
		return eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) error {
			if !entry.Left {
				p.places = append(p.places, &place{entry: entry, anyOrder: e.AnyOrder, locks: e.Lock != ""})
				if e.State == ledger.Undoing && e.Locked {
					holders = append(holders, p.places[len(p.places)-1])
				}
				if isHeldBack(e) {
					held = append(held, entry)
				}
			}
			return nil
		})
	})
	for i := 0; err == nil && i < len(held); i++ {
		err = r.letGo(id, held[i])
	}
	if err != nil {
		return err
	}
	if !failpoint.On("undo-out-of-order") {
		slices.Reverse(p.places)
	}
	p.mu.Lock()
	for _, pl := range holders { // else undos that wait for their locks could take all the room
		p.start(pl)
	}
	p.mu.Unlock()
	for p.advance() {
		r.Tasks.Wait(p.ended, time.Hour)
	}
	if p.err != nil {
		return p.err
	}
	return p.conclude()
}

// advance starts what may start, and reports whether anything is under way.
func (p *pass) advance() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.first < len(p.places) && p.places[p.first].progress == dealtWith {
		p.first++
	}
	for i, pl := range p.places[p.first:] {
		if p.err != nil || i > 0 && p.running > maxSideBySide {
			break
		}
		if pl.progress == pending && (i == 0 || pl.anyOrder) {
			p.start(pl)
		}
	}
	return p.running > 0
}

func (p *pass) start(pl *place) {
	pl.progress = running
	p.running++
	p.runs.Tasks.Go(func() {
		result, err := failed, errors.New("the task that dealt with an effect failed")
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			pl.progress, p.err = result, cmp.Or(p.err, err)
			p.running--
			p.ended.Raise()
		}()
		result, err = p.reverse(pl)
	})
}

// reverse never gives up on an effect that may hold a lock. Another undo of this pass could be
// waiting for that, and the next pass begins only when all of them have ended.
func (p *pass) reverse(pl *place) (progress, error) {
	r := p.runs
	for failures := 0; ; failures++ {
		result, err := r.deal(p.run, pl.entry, (*dealing).reverse)
		if failpoint.On("give-up-on-an-undo-that-holds-a-lock") || err == nil || !pl.locks {
			return result, err
		}
		if errors.Is(err, errTaken) {
			return result, err
		} else if !errors.Is(err, errStopping) {
			r.Log.Error("an undo is held up", "run", p.run, "effect", pl.entry.Effect, "error", err)
		}
		if !r.Tasks.Sleep(sched.NewSignal(), sched.Backoff(100*time.Millisecond, failures, 10*time.Second)) {
			return result, err
		}
	}
}

// conclude leaves the run as it is, for another pass, if something that blocked it has changed since.
func (p *pass) conclude() error {
	return p.runs.conclude(p.run, "unwound", func(tx *ledger.Tx, run *ledger.Run) (bool, error) {
		var blocker *ledger.Effect
		for _, pl := range p.places[p.first:] {
			if pl.progress != blocked {
				continue
			}
			e, err := tx.NeedEffect(pl.entry.Effect)
			if err != nil || e.State != ledger.Stuck && (e.State != ledger.Unknown || e.Shared(p.run)) {
				return false, err
			}
			blocker = cmp.Or(blocker, e)
		}
		if blocker == nil {
			run.Unwound(tx.Now)
		} else {
			stick(tx, run, blocker)
		}
		return true, nil
	})
}
