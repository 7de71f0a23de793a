package ledger

import (
	"errors"
	"time"
)

// Sweeper works through a queue as its items fall due.
//
// A store keeps a trace of deleted keys for a while, and the head of a queue is all deleted keys.
// So a sweep starts shortly before where the last one ended, and only now and then from the head.
type Sweeper struct {
	ledger  *Ledger
	queue   Queue
	cursor  string
	resetAt time.Time
	// Revisit is how often a sweep starts from the head.
	Revisit time.Duration
}

const (
	sweepPage    = 128
	sweepOverlap = 5 * time.Second
)

// Sweeper begins a sweeper. One task uses it at a time.
func (l *Ledger) Sweeper(q Queue) *Sweeper {
	return &Sweeper{ledger: l, queue: q, Revisit: time.Minute}
}

// Sweep hands the items that are due to fn, a page at a time, until stop says so. A page that
// fails does not hold up the next. Among replicas, only the leader sweeps.
func (s *Sweeper) Sweep(due time.Time, stop func() bool, fn func([]Item) error) (failure error) {
	if !s.ledger.IsLeader() {
		return nil
	}
	if !due.Before(s.resetAt) {
		s.cursor, s.resetAt = "", due.Add(s.Revisit)
	}
	for cursor := s.cursor; !stop(); {
		page, err := Read(s.ledger, func(v *View) ([]Item, error) { return v.Queued(s.queue, cursor, due, sweepPage) })
		if err != nil {
			return err
		}
		if len(page) > 0 {
			if err := fn(page); errors.Is(err, ErrDamaged) {
				failure = err
			} else if err != nil {
				return err
			}
		}
		if len(page) < sweepPage {
			break
		}
		cursor = page[len(page)-1].Cursor()
	}
	if from := due.Add(-sweepOverlap); from.Unix() > 0 {
		s.cursor = Item{At: from}.Cursor()
	}
	return failure
}
