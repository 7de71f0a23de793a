package postgres

import (
	"context"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// Notifications go in a statement of their own, after the commit: inside it they would make every
// commit of the database take turns. One is its sender's mark and some topics, escaped, with spaces between.
const (
	channel        = "sidecar_ledger"
	longestPayload = 7900
	everything     = "*"
	maxUntold      = 4096
	tellEvery      = 5 * time.Millisecond

	// beatEvery is how often the clock is read. That notifies too, so a replica knows whether it can hear.
	beatEvery = time.Second
	// Waiters read again so often while notifications arrive, and while they do not.
	slowPoll = 2 * time.Second
	fastPoll = 200 * time.Millisecond
)

type peers struct {
	mark  string
	wake  sched.Signal
	heard atomic.Int64 // when, since origin

	mu     sync.Mutex
	untold []string
}

// Publish implements ledger.Peers.
func (s *Store) Publish(topics []string) {
	p := &s.peers
	p.mu.Lock()
	if len(p.untold) <= maxUntold {
		p.untold = append(p.untold, topics...)
	}
	p.mu.Unlock()
	p.wake.Raise()
}

func (p *peers) payloads() []string {
	p.mu.Lock()
	topics := p.untold
	p.untold = nil
	p.mu.Unlock()
	if len(topics) > maxUntold {
		return []string{p.mark + " " + everything}
	}
	var payloads []string
	payload := []byte(p.mark)
	for _, topic := range topics {
		topic = url.QueryEscape(topic)
		if len(payload)+len(topic) >= longestPayload {
			payloads, payload = append(payloads, string(payload)), payload[:len(p.mark)]
		}
		payload = append(append(payload, ' '), topic...)
	}
	return append(payloads, string(payload))
}

func (s *Store) tellLoop() {
	for s.pause(tellEvery) {
		select {
		case <-s.ctx.Done():
		case <-s.peers.wake:
		case <-time.After(beatEvery):
		}
		_ = s.beat(s.ctx, s.peers.payloads()) // polling makes up for it, and reads and writes report the trouble
	}
}

// beat reads the database's clock, and sends notifications.
func (s *Store) beat(ctx context.Context, payloads []string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	var reading time.Time
	asked := time.Now()
	err = conn.QueryRow(ctx, "SELECT clock_timestamp(), set_config('synchronous_commit', 'off', true), (SELECT count(pg_notify($1, p)) FROM unnest($2::text[]) p)",
		channel, payloads).Scan(&reading, nil, nil)
	if err == nil {
		s.clock.correct(reading, asked, time.Now())
	}
	return err
}

func (s *Store) pause(d time.Duration) bool { return sched.SleepUnless(s.ctx.Done(), d) }

// Listen implements ledger.Peers.
func (s *Store) Listen(heard func([]string)) {
	s.tasks.Go(func() {
		for more := true; more; more = s.pause(beatEvery) {
			_ = s.listen(heard) // polling makes up for it
		}
	})
	s.tasks.Go(func() {
		for polled := time.Now(); s.pause(fastPoll); {
			last := time.Duration(s.peers.heard.Load())
			if deaf := last == 0 || time.Since(origin)-last > 2*beatEvery; deaf || time.Since(polled) >= slowPoll {
				polled = time.Now()
				heard(nil)
			}
		}
	})
}

// listen gives a connection up once it has long heard nothing, as on a dead link or behind a pooler.
func (s *Store) listen(heard func([]string)) error {
	ctx, cancel := s.within(0)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, s.target.config.ConnConfig.Copy())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, "LISTEN "+channel); err != nil {
		return err
	}
	for {
		ctx, cancel := context.WithTimeout(s.ctx, 30*beatEvery)
		n, err := conn.WaitForNotification(ctx)
		cancel()
		if err != nil {
			return err
		}
		s.peers.heard.Store(int64(time.Since(origin)))
		switch mark, rest, _ := strings.Cut(n.Payload, " "); {
		case mark == s.peers.mark || rest == "":
		case rest == everything:
			heard(nil)
		default:
			topics := strings.Fields(rest)
			for i, topic := range topics {
				topics[i], _ = url.QueryUnescape(topic) // what is not ours wakes nobody
			}
			heard(topics)
		}
	}
}

// clock follows the database's, so that replicas agree on leases and retention whatever their own clocks say.
type clock struct {
	// zero is the database's time at origin, in nanoseconds.
	zero atomic.Int64
}

var origin = time.Now()

// Now is the database's time, to within a round trip.
func (s *Store) Now() time.Time { return time.Unix(0, s.clock.zero.Load()).Add(time.Since(origin)) }

// correct takes a reading that was made between two local times. It moves the clock no further
// than it must, so a reading that was held up does no harm.
func (c *clock) correct(reading, asked, answered time.Time) {
	least, most := reading.Add(-answered.Sub(origin)).UnixNano(), reading.Add(-asked.Sub(origin)).UnixNano()
	c.zero.Store(min(max(c.zero.Load(), least), most))
}
