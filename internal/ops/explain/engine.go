package explain

import (
	"crypto/rand"
	"log/slog"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// Live returns a function that explains requests by a running sidecar's policy and ledger.
// servers lists the stdio servers that are attached for an upstream.
func Live(engine *dedupe.Engine, servers func(upstream string) []string) func(Request) (Report, error) {
	return func(request Request) (Report, error) {
		if !engine.Policy().Observe {
			return explain(engine, request, servers)
		}
		observer, err := engine.Observer()
		if err != nil {
			return Report{}, err
		}
		return explain(observer, request, servers)
	}
}

// Offline explains a request from a config alone, as the first call that a new sidecar gets.
func Offline(p *policy.Policy, request Request) (Report, error) {
	keys, err := secret.NewKeyring(rand.Text())
	if err != nil {
		return Report{}, err
	}
	empty, err := ledger.Open(emptyStore{}, ledger.Options{Keys: keys, Scheduler: sched.System{}})
	if err != nil {
		return Report{}, err
	}
	log := slog.New(slog.DiscardHandler)
	engine, err := dedupe.New(dedupe.Parts{Ledger: empty, Current: p.AsCurrent(), Tasks: sched.NewGroup(sched.System{}, log), Log: log})
	if err != nil {
		return Report{}, err
	}
	report, err := explain(engine, request, func(string) []string { return []string{"any"} })
	report.Ledger = false
	return report, err
}

// emptyStore is always empty, and discards writes.
type emptyStore struct{}

func (e emptyStore) View(fn func(ledger.Snapshot) error) error        { return fn(e) }
func (e emptyStore) Update(fn func(ledger.Txn) error) error           { return fn(e) }
func (emptyStore) Get(string) ([]byte, error)                         { return nil, ledger.ErrNotFound }
func (emptyStore) Scan(ledger.Range, func(string, []byte) bool) error { return nil }
func (emptyStore) Put(string, []byte)                                 {}
func (emptyStore) Insert(string, []byte)                              {}
func (emptyStore) Delete(string)                                      {}
func (emptyStore) CheckSpace() error                                  { return nil }
func (emptyStore) Close() error                                       { return nil }
