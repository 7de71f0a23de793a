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

// Notifications are sent in a separate statement after the commit. Inside it they would serialise every commit of the
// database. A payload is the sender's id and some escaped topics, separated by spaces.
const (
	channel        = "sidecar_ledger"
	longestPayload = 7900
	everything     = "*"
	maxPending     = 4096
	notifyEvery    = 5 * time.Millisecond

	// heartbeatEvery is how often the clock is read. A heartbeat also notifies, which shows whether listening works.
	heartbeatEvery = time.Second
	// Waiters poll slowly while notifications arrive, and fast while they do not.
	slowPoll = 2 * time.Second
	fastPoll = 200 * time.Millisecond
)

type peers struct {
	senderID  string
	wake      sched.Signal
	lastHeard atomic.Int64 // the time of the last notification, since processStart

	mu      sync.Mutex
	pending []string
}

// Publish implements ledger.Peers.
func (s *Store) Publish(topics []string) {
	p := &s.peers
	p.mu.Lock()
	if len(p.pending) <= maxPending {
		p.pending = append(p.pending, topics...)
	}
	p.mu.Unlock()
	p.wake.Raise()
}

func (p *peers) payloads() []string {
	p.mu.Lock()
	topics := p.pending
	p.pending = nil
	p.mu.Unlock()
	if len(topics) > maxPending {
		return []string{p.senderID + " " + everything}
	}
	var payloads []string
	payload := []byte(p.senderID)
	for _, topic := range topics {
		topic = url.QueryEscape(topic)
		if len(payload)+len(topic) >= longestPayload {
			payloads, payload = append(payloads, string(payload)), payload[:len(p.senderID)]
		}
		payload = append(append(payload, ' '), topic...)
	}
	return append(payloads, string(payload))
}

func (s *Store) notifyLoop() {
	for s.sleep(notifyEvery) {
		select {
		case <-s.ctx.Done():
		case <-s.peers.wake:
		case <-time.After(heartbeatEvery):
		}
		_ = s.heartbeat(s.ctx, s.peers.payloads()) // polling makes up for it, and reads and writes report the trouble
	}
}

// heartbeat reads the database's clock, and sends notifications.
func (s *Store) heartbeat(ctx context.Context, payloads []string) error {
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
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

func (s *Store) sleep(d time.Duration) bool { return sched.SleepUnless(s.ctx.Done(), d) }

// Listen implements ledger.Peers.
func (s *Store) Listen(heard func([]string)) {
	s.tasks.Go(func() {
		for more := true; more; more = s.sleep(heartbeatEvery) {
			_ = s.listen(heard) // polling makes up for it
		}
	})
	s.tasks.Go(func() {
		for polled := time.Now(); s.sleep(fastPoll); {
			last := time.Duration(s.peers.lastHeard.Load())
			if silent := last == 0 || time.Since(processStart)-last > 2*heartbeatEvery; silent || time.Since(polled) >= slowPoll {
				polled = time.Now()
				heard(nil)
			}
		}
	})
}

// listen drops a connection after a long silence, which a dead link or a pooler can cause.
func (s *Store) listen(heard func([]string)) error {
	ctx, cancel := s.roundTripContext(0)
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
		ctx, cancel := context.WithTimeout(s.ctx, 30*heartbeatEvery)
		n, err := conn.WaitForNotification(ctx)
		cancel()
		if err != nil {
			return err
		}
		s.peers.lastHeard.Store(int64(time.Since(processStart)))
		switch mark, rest, _ := strings.Cut(n.Payload, " "); {
		case mark == s.peers.senderID || rest == "":
		case rest == everything:
			heard(nil)
		default:
			topics := strings.Fields(rest)
			for i, topic := range topics {
				topics[i], _ = url.QueryUnescape(topic) // a malformed topic wakes nobody
			}
			heard(topics)
		}
	}
}

// clock follows the database's, so that replicas agree on leases and retention whatever their own clocks say.
type clock struct {
	// zero is the database's time at processStart, in nanoseconds.
	zero atomic.Int64
}

var processStart = time.Now()

// Now is the database's time, to within a round trip.
func (s *Store) Now() time.Time {
	return time.Unix(0, s.clock.zero.Load()).Add(time.Since(processStart))
}

// correct adjusts the clock to a reading that was made between two local times. It moves the clock no further than it
// must, so a delayed reading does no harm.
func (c *clock) correct(reading, asked, answered time.Time) {
	least, most := reading.Add(-answered.Sub(processStart)).UnixNano(), reading.Add(-asked.Sub(processStart)).UnixNano()
	c.zero.Store(min(max(c.zero.Load(), least), most))
}
