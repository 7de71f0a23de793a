package ledger

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// Notice tells a person that an effect needs them. It is written with the change that it reports,
// and stays until it has been delivered.
type Notice struct {
	ID     string    `json:"id"`
	At     time.Time `json:"at"`
	Event  string    `json:"event"`
	Effect string    `json:"effect"`
	Route  string    `json:"route"`
	Run    string    `json:"run,omitempty"`
	Reason string    `json:"reason"`
}

// NoticeWaiting is the Event of a commit or an abort that is overdue. Other events are named after a state.
const NoticeWaiting = "waiting"

func (n *Notice) fields(c *codec) {
	c.time(&n.At)
	text(c, &n.ID, &n.Event, &n.Effect, &n.Route, &n.Run, &n.Reason)
}

// Notify queues a notice about an effect in a run, if anyone is to be told.
func (tx *Tx) Notify(event string, e *Effect, run, reason string) {
	if wanted := tx.ledger.notices; wanted != nil && wanted() {
		n := Notice{ID: NewID(tx.ledger.sched), At: tx.Now.Add(tx.ledger.Skew()), Event: event, Effect: e.ID, Route: e.Route, Run: run, Reason: reason}
		tx.put(noticePrefix+n.ID, &n)
		tx.changed = append(tx.changed, NoticesTopic)
	}
}

// Notice gives nil if the notice has been delivered.
func (r Reader) Notice(id string) (*Notice, error) {
	n := new(Notice)
	found, err := r.read(noticePrefix+id, n)
	if err != nil || !found {
		return nil, err
	}
	return n, nil
}

// Notices lists those not yet delivered, from the oldest, or from the one after an id.
func (v *View) Notices(after string, limit int) ([]Notice, error) {
	return records[Notice](v, Range{Prefix: noticePrefix, After: noticePrefix + after}, limit)
}

func (tx *Tx) DeleteNotice(n Notice) { tx.txn.Delete(noticePrefix + n.ID) }

// NotifyContradiction tells a person how a late answer does not fit what was decided, unless how is "". The effect must be put afterwards.
func (tx *Tx) NotifyContradiction(e *Effect, how string) {
	if how != "" {
		e.History.Note(tx.Now, "contradicted", how)
		if e.State != lifecycle.Rejected { // that one becomes unknown again, which needs a person too
			e.Contradiction = how
		}
		tx.Notify("contradicted", e, e.Run, how)
	}
}
