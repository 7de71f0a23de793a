package ledger_test

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

// A denied record can be reused by a call that an edited config hashes otherwise.
func TestNoHashOutlivesARecordThatWasReused(t *testing.T) {
	enginetest.Run(t, "routes: [{name: pay, match: POST /payments, approval: true, wait: 1s}]", func(t *testing.T, s *enginetest.Sidecar) {
		id, l := s.Want("approval-pending", s.Call("POST /payments", `{}`)).Problem.Effect, s.Engine.Ledger
		var first ledger.Hash
		s.Must(l.Change(id, func(tx *ledger.Tx, e *ledger.Effect) error {
			first = e.Denial
			return tx.Apply(e, lifecycle.Deny{})
		}))
		leadsSomewhere := func() bool {
			e, err := ledger.Read(l, func(v *ledger.View) (*ledger.Effect, error) { return v.EffectByHash(first) })
			return e != nil || err != nil
		}
		if !leadsSomewhere() {
			t.Fatal("the denial is not on record")
		}
		s.Must(l.Change(id, func(tx *ledger.Tx, e *ledger.Effect) error {
			e.Denial = l.Hash("another request")
			return tx.PutEffect(e)
		}))
		s.Must(l.Change(id, func(tx *ledger.Tx, e *ledger.Effect) error { return tx.DeleteEffect(e) }))
		if leadsSomewhere() {
			t.Error("the first hash has outlived its record")
		}
	})
}
