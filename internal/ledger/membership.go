package ledger

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// This file ties effects to runs: a Membership in the effect, and an Entry in the run.

// maxRunsPerEffect bounds an effect's record. An effect that more open runs share becomes permanent, and
// the oldest of those runs let go of it.
const maxRunsPerEffect = 500

// Join makes an effect the run's newest, and writes the run. A run that is nil or no longer open
// can never abort, so the effect becomes permanent instead. The effect must be put afterwards.
func (tx *Tx) Join(e *Effect, run *Run, alias Hash, savepoint string) {
	if run == nil || !run.State.IsUndecided() {
		e.Permanent = true
		return
	}
	if len(e.Runs) >= maxRunsPerEffect {
		oldest := e.Runs[0]
		tx.put(entryKey(oldest.Run, oldest.Seq), &Entry{Seq: oldest.Seq, Effect: e.ID, Left: true})
		e.Permanent, e.Runs = true, e.Runs[1:]
	}
	if e.stored != nil {
		tx.deleteEntries(e.stored, func(other string) bool { return other == run.ID })
	}
	run.LastSeq++
	run.HasDeferred = run.HasDeferred || e.Deferral.On
	e.RemoveRun(run.ID)
	e.Runs = append(e.Runs, lifecycle.Membership{Run: run.ID, Seq: run.LastSeq, Alias: string(alias), Savepoints: lifecycle.Savepoints(savepoint)})
	if run.ID != e.Run {
		e.History.Note(tx.Now, "shared", "with run "+run.ID)
	}
	tx.PutEntry(run, Entry{Seq: run.LastSeq, Effect: e.ID, Savepoint: savepoint})
	tx.PutRun(run)
}

// Promote turns an approved request into the effect e, under the same id. The other runs that waited for the
// approval were promised nothing, so they leave it. Each joins again when its own call is answered.
// The effect must be joined and put afterwards.
func (tx *Tx) Promote(e, approved *Effect) {
	e.InheritRecord(approved)
	if failpoint.On("keep-a-run-that-waited-for-approval-in-a-deferred-effect") {
		e.Runs = approved.Runs
		return
	}
	tx.deleteEntries(approved, func(run string) bool { return run != e.Run })
}

// ApprovalRequestsIn lists the effects of a run that wait for approval, or are approved and not yet sent.
// It reads every entry by its key, since a transaction cannot scan.
func (r Reader) ApprovalRequestsIn(run *Run) (requests []*Effect, err error) {
	for seq := 1; seq <= run.LastSeq; seq++ {
		var entry Entry
		var e *Effect
		if _, err = r.read(entryKey(run.ID, seq), &entry); err == nil && entry.Effect != "" {
			e, err = r.Effect(entry.Effect)
		}
		if err != nil {
			return nil, err
		}
		if e != nil && e.State.IsApprovalRequest() && !slices.ContainsFunc(requests, func(listed *Effect) bool { return listed.ID == e.ID }) {
			requests = append(requests, e)
		}
	}
	return requests, nil
}

func (tx *Tx) deleteEntries(e *Effect, inRun func(string) bool) {
	for _, m := range e.Runs {
		if inRun(m.Run) {
			tx.txn.Delete(entryKey(m.Run, m.Seq))
		}
	}
}

func (tx *Tx) PutEntry(run *Run, entry Entry) { tx.put(entryKey(run.ID, entry.Seq), &entry) }

func (tx *Tx) DeleteEntry(run *Run, entry Entry) { tx.txn.Delete(entryKey(run.ID, entry.Seq)) }
