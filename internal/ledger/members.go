package ledger

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
)

// This file ties effects to runs: a Member in the effect, and an Entry in the run.

// maxMembers bounds an effect's record. An effect that more open runs share is kept for good, and
// the oldest of them let go of it.
const maxMembers = 500

// Join makes an effect the run's newest, and writes the run. A run that is nil or no longer open
// can never abort, so the effect is kept instead. The effect must be put afterwards.
func (tx *Tx) Join(e *Effect, run *Run, alias Hash) {
	if run == nil || !run.Undecided() {
		e.Kept = true
		return
	}
	if len(e.Members) >= maxMembers {
		oldest := e.Members[0]
		tx.put(entryKey(oldest.Run, oldest.Seq), &Entry{Seq: oldest.Seq, Effect: e.ID, Left: true})
		e.Kept, e.Members = true, e.Members[1:]
	}
	if e.stored != nil {
		if earlier, ok := e.stored.Member(run.ID); ok {
			tx.txn.Delete(entryKey(run.ID, earlier.Seq))
		}
	}
	run.LastSeq++
	run.Defers = run.Defers || e.Deferral.On
	e.Members = slices.DeleteFunc(slices.Clone(e.Members), func(m Member) bool { return m.Run == run.ID })
	e.Members = append(e.Members, Member{Run: run.ID, Seq: run.LastSeq, Alias: alias})
	if run.ID != e.Run {
		e.note(tx.Now, "shared", "with run "+run.ID)
	}
	tx.PutEntry(run, Entry{Seq: run.LastSeq, Effect: e.ID})
	tx.PutRun(run)
}

// Release makes e the going-ahead of a proposed effect, under the same id. The other runs that waited
// for it were promised nothing, so they must neither keep it from an undo nor count on its being sent.
// Each joins again when its own call is answered. The effect must be joined and put afterwards.
func (tx *Tx) Release(e, proposed *Effect) {
	e.Succeed(proposed)
	if failpoint.On("keep-a-run-that-waited-for-approval-in-a-deferred-effect") {
		e.Members = proposed.Members
		return
	}
	for _, m := range proposed.Members {
		if m.Run != e.Run {
			tx.txn.Delete(entryKey(m.Run, m.Seq))
		}
	}
}

// PutEntry writes one of a run's entries.
func (tx *Tx) PutEntry(run *Run, entry Entry) { tx.put(entryKey(run.ID, entry.Seq), &entry) }

// DeleteEntry removes one of a run's entries.
func (tx *Tx) DeleteEntry(run *Run, entry Entry) { tx.txn.Delete(entryKey(run.ID, entry.Seq)) }
