package fault

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

const (
	maxFaults = 1000
	// longestHold ends the wait of a Kill whose owner has gone.
	longestHold = 30 * time.Second
)

// State is how far a fault has come.
type State string

const (
	Armed State = "armed"
	// Holding is a Kill that keeps the response back, so that its owner can end the program and then remove the fault.
	Holding State = "holding"
	Struck  State = "struck"
)

// Fault strikes the next send of a route, once.
type Fault struct {
	ID    string `json:"id"`
	Route string `json:"route"`
	Kind  Kind   `json:"fault"`
	State State  `json:"state"`

	removed chan struct{}
}

// Set is the faults of `sidecar serve --faults`. It is safe for concurrent use.
type Set struct {
	mu     sync.Mutex
	faults []*Fault
	lastID int
}

// Add arms a fault for the route with this name. Several faults of a route strike in turn.
func (s *Set) Add(route string, kind Kind) (Fault, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(Kinds(), kind) {
		return Fault{}, problem.New(problem.BadRequest, "`fault` must be one of %q.", Kinds())
	} else if len(s.faults) >= maxFaults {
		return Fault{}, problem.New(problem.TooLarge, "There are already %d faults. Remove some.", maxFaults)
	}
	s.lastID++
	f := &Fault{ID: strconv.Itoa(s.lastID), Route: route, Kind: kind, State: Armed, removed: make(chan struct{})}
	s.faults = append(s.faults, f)
	return *f, nil
}

// List gives the faults in the order in which they were added.
func (s *Set) List() []Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := []Fault{}
	for _, f := range s.faults {
		list = append(list, *f)
	}
	return list
}

// Remove disarms a fault, and lets a response that it holds go on.
func (s *Set) Remove(id string) (Fault, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.faults, func(f *Fault) bool { return f.ID == id })
	if i < 0 {
		return Fault{}, problem.New(problem.NotFound, "There is no fault %q.", id)
	}
	f := s.faults[i]
	close(f.removed)
	s.faults = slices.Delete(s.faults, i, i+1)
	return *f, nil
}

// Send is the hook that has the faults strike. It spares lookups and undos.
func (s *Set) Send(req intercept.Request, next upstream.Sender) (*upstream.Answer, error) {
	send := func() (*upstream.Answer, error) { return next.Send(req.Request) }
	f := s.take(req)
	if f == nil {
		return send()
	}
	return f.Kind.Strike(send, func() {
		s.setState(f, Holding)
		select {
		case <-f.removed:
		case <-time.After(longestHold):
		}
		s.setState(f, Struck)
	})
}

func (s *Set) take(req intercept.Request) *Fault {
	if req.Purpose != intercept.Call || req.Route() == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.faults {
		if f.State == Armed && f.Route == req.Route().Name {
			f.State = Struck
			return f
		}
	}
	return nil
}

func (s *Set) setState(f *Fault, state State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.State = state
}
