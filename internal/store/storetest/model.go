package storetest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

const modelKeys = 40

func modelKey(i int) string { return fmt.Sprint(i%2, "/", i) }

// agreesWithAMap writes enough, and in enough sizes, that a store moves data about under its open views.
func agreesWithAMap(s *subject) {
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for round := range 30 {
		s.ok(s.View(func(old ledger.Snapshot) error {
			then := maps.Clone(model)
			if err := s.matches(old, then); err != nil {
				return err
			}
			for range random.IntN(12) {
				s.changeAtRandom(random.Uint64(), model)
				s.ok(s.View(func(now ledger.Snapshot) error { return s.matches(now, model) }))
			}
			return s.matches(old, then)
		}))
		if round%10 == 9 {
			s.reopen()
		}
	}
}

func (s *subject) changeAtRandom(seed uint64, model map[string]string) {
	var next map[string]string
	s.update(func(txn ledger.Txn, s *subject) error {
		random := rand.New(rand.NewPCG(seed, 0))
		next = maps.Clone(model)
		for range 1 + random.IntN(30) {
			key, size := modelKey(random.IntN(modelKeys)), []int{0, 10, 3000, 3000, 20_000, 90_000}[random.IntN(6)]
			value := fmt.Sprint(seed) + strings.Repeat("v", size)
			old, had := next[key]
			if !had {
				old = absent
			}
			if err := s.sees(txn, key, old); err != nil {
				return err
			}
			switch next[key] = value; {
			case random.IntN(3) == 0:
				txn.Delete(key)
				delete(next, key)
			case had:
				txn.Put(key, []byte(value))
			default:
				txn.Insert(key, []byte(value))
			}
		}
		return nil
	})
	clear(model)
	maps.Copy(model, next)
}

func (s *subject) matches(snapshot ledger.Snapshot, model map[string]string) error {
	for _, reverse := range []bool{false, true} {
		want := slices.Sorted(maps.Keys(model))
		if reverse {
			slices.Reverse(want)
		}
		var got []string
		if err := snapshot.Scan(ledger.Range{Reverse: reverse}, func(key string, value []byte) bool {
			got = append(got, key)
			if string(value) != model[key] {
				s.t.Errorf("a scan gave %.30q for %q, want %.30q", value, key, model[key])
			}
			return true
		}); err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			s.t.Errorf("a scan gave %q, want %q", got, want)
		}
	}
	for i := range modelKeys {
		want, ok := model[modelKey(i)]
		if !ok {
			want = absent
		}
		if err := s.sees(snapshot, modelKey(i), want); err != nil {
			return err
		}
	}
	return nil
}
