package bench

import (
	"context"
	"fmt"
	"sync"
)

const stormCallers = 50

// storm has many callers send each key at the same moment. All of them must get the same response.
func (b *bench) storm(ctx context.Context) error {
	s := b.combinations[0]
	s.connections = stormCallers
	sidecar, err := b.newSidecar(ctx, b.configFor(s))
	if err != nil {
		return err
	}
	defer sidecar.remove()
	stormEntry := func(name string, to endpoint, marks bool) *entry {
		return &entry{name: name, load: func() load {
			l := b.measure(to, s, sameKeyCalls(marks))
			l.rate = 0 // a schedule would spread the callers out
			return l
		}}
	}
	entries := []*entry{stormEntry("sidecar", sidecar.endpoint, true)}
	if b.peers.fiber != "" && !s.derived && !s.inRun {
		fiber, redis, err := b.startFiber(ctx, s.tls)
		if err != nil {
			return err
		}
		defer redis.stop()
		defer fiber.stop()
		entries = append(entries, stormEntry("Fiber + Redis", fiber.endpoint, false))
	}
	_, err = b.interleave(ctx, "storm", fmt.Sprintf("%d callers a key; %s", stormCallers, s), entries)
	return err
}

// sameKeyCalls gives each group of stormCallers calls one key. With marks, at most one response may be marked executed.
func sameKeyCalls(marks bool) action {
	var (
		mu       sync.Mutex
		keys     []int
		executed = map[int]bool{}
	)
	return func(c *caller, n int) error {
		mu.Lock()
		for len(keys) <= n/stormCallers {
			keys = append(keys, c.counter.issue())
		}
		key := keys[n/stormCallers]
		mu.Unlock()
		if err := c.call(key); err != nil || !marks || string(c.outcome()) == "replayed" {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		if string(c.outcome()) != "executed" || executed[key] {
			return fmt.Errorf("key %d was %q, and should be executed once and otherwise replayed: %s", key, c.outcome(), c.lastResponse())
		}
		executed[key] = true
		return nil
	}
}
