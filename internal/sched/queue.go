package sched

import (
	"container/list"
	"slices"
	"sync"
	"time"
)

// holdTime is how long a turn is kept for an item that has been woken.
const holdTime = 2 * time.Second

// Queues has work take turns, in one queue for each service. A queue bounds the turns that are under way, and has one back-off.
//
// No task waits inside a queue. An item that cannot have a turn is noted by its name, and is woken when one is kept for it.
type Queues struct {
	tasks       *Group
	concurrency int

	mu     sync.Mutex
	queues map[string]*queue
	places map[string]*place // by the item's name
	joined int
}

// NewQueues makes queues that each allow so many turns at once.
func NewQueues(tasks *Group, concurrency int) *Queues {
	return &Queues{tasks: tasks, concurrency: concurrency, queues: map[string]*queue{}, places: map[string]*place{}}
}

// Item is a piece of work that wants a turn.
type Item struct {
	Queue, Name string
	// Subject is the id of the effect that the work is for, if there is one. Only people read it.
	Subject string
	// IsRetry is true if the item has failed before. Its failure then holds back only other retries, since the fault may be its own.
	IsRetry bool
	// Wake is called once a turn is kept for the item. It must not block.
	Wake func()
}

type queue struct {
	// firstTries and retries have the places that wait, each from the oldest.
	firstTries, retries list.List
	held                []*place
	// active counts the turns that are under way or held.
	active      int
	pace        pace
	changed     Signal
	dispatching bool
}

// place is an item's place in a queue. It is in a line, or else has a turn held for it.
type place struct {
	Item
	queue     *queue
	number    int
	line      *list.List
	element   *list.Element
	turn      *Turn
	heldUntil time.Time
}

// Take gives the item a turn, which must be ended. If it gives nil, the item has a place in the queue, and should ask again when it is woken.
func (qs *Queues) Take(item Item) *Turn {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[item.Queue]
	if q == nil {
		q = &queue{changed: NewSignal()}
		qs.queues[item.Queue] = q
	}
	p := qs.places[item.Name]
	if p == nil || p.queue != q {
		qs.leave(p)
		qs.joined++
		p = &place{Item: item, queue: q, number: qs.joined, line: &q.firstTries}
		if item.IsRetry {
			p.line = &q.retries
		}
		p.element, qs.places[item.Name] = p.line.PushBack(p), p
	}
	p.Wake = item.Wake
	if p.turn == nil && qs.next(q) == p {
		qs.hold(p)
	}
	turn := p.turn
	switch {
	case turn != nil:
		p.turn = nil
		qs.leave(p)
	case !q.dispatching:
		q.dispatching = true
		qs.tasks.Go(func() { qs.dispatch(q) })
	default:
		q.changed.Raise()
	}
	return turn
}

// Go runs a task in the item's turn, and ends that turn. It sets the item's Wake.
func (qs *Queues) Go(item Item, task func(*Turn)) {
	var try func()
	try = func() {
		item := item
		item.Wake = try
		if turn := qs.Take(item); turn != nil {
			qs.tasks.Go(func() {
				defer turn.End()
				task(turn)
			})
		}
	}
	try()
}

// Leave gives up an item's place, if it has one.
func (qs *Queues) Leave(name string) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	qs.leave(qs.places[name])
}

func (qs *Queues) leave(p *place) {
	if p == nil {
		return
	}
	delete(qs.places, p.Name)
	p.line.Remove(p.element)
	p.queue.held = slices.DeleteFunc(p.queue.held, func(other *place) bool { return other == p })
	if p.turn != nil {
		p.turn.end()
	}
}

// next gives the place whose turn it is, or nil if none may begin now.
func (qs *Queues) next(q *queue) (first *place) {
	if q.active >= qs.concurrency {
		return nil
	}
	for _, line := range []*list.List{&q.firstTries, &q.retries} {
		if line.Len() == 0 {
			continue
		}
		p := line.Front().Value.(*place)
		if !q.pace.nextStart(p.IsRetry).After(qs.tasks.Now()) && (first == nil || p.number < first.number) {
			first = p
		}
	}
	return first
}

func (qs *Queues) hold(p *place) {
	q, now := p.queue, qs.tasks.Now()
	p.line.Remove(p.element)
	p.turn, p.heldUntil = &Turn{queues: qs, queue: q, start: q.pace.begin(now), isRetry: p.IsRetry}, now.Add(holdTime)
	q.held = append(q.held, p)
	q.active++
}

// dispatch hands out a queue's turns for as long as it has places.
func (qs *Queues) dispatch(q *queue) {
	for {
		woken, pause, more := qs.handOut(q)
		for _, wake := range woken {
			wake()
		}
		if !more || !qs.tasks.Sleep(q.changed, pause) {
			return
		}
	}
}

func (qs *Queues) handOut(q *queue) (woken []func(), pause time.Duration, more bool) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	now := qs.tasks.Now()
	for len(q.held) > 0 && !q.held[0].heldUntil.After(now) {
		woken = append(woken, q.held[0].Wake) // it must ask again, since it has lost its place
		qs.leave(q.held[0])
	}
	for p := qs.next(q); p != nil; p = qs.next(q) {
		qs.hold(p)
		woken = append(woken, p.Wake)
	}
	pause = time.Hour
	if len(q.held) > 0 {
		pause = q.held[0].heldUntil.Sub(now)
	}
	for _, isRetry := range []bool{false, true} {
		if left := q.pace.nextStart(isRetry).Sub(now); left > 0 {
			pause = min(pause, left)
		}
	}
	q.dispatching = len(q.held)+q.firstTries.Len()+q.retries.Len() > 0
	return woken, pause, q.dispatching
}

// QueueStatus is how a queue stands.
type QueueStatus struct {
	Waiting int
	// Failure is the cause of its back-off, or nil if the last turn has succeeded.
	Failure error
}

func (qs *Queues) Status(queue string) QueueStatus {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.queues[queue]
	if q == nil {
		return QueueStatus{}
	}
	return q.status()
}

func (q *queue) status() QueueStatus {
	return QueueStatus{Waiting: q.firstTries.Len() + q.retries.Len(), Failure: q.pace.failure}
}

// EndBackoff lets a queue try again at once.
func (qs *Queues) EndBackoff(queue string) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q := qs.queues[queue]; q != nil {
		q.pace.allWaitUntil, q.pace.retriesWaitUntil = time.Time{}, time.Time{}
		q.changed.Raise()
	}
}

// Turn is the right to use a service, for one attempt at one item.
type Turn struct {
	queues            *Queues
	queue             *queue
	start             start
	isRetry           bool
	succeeded, failed bool
}

// Succeed notes that the service has dealt with a request.
func (t *Turn) Succeed() { t.succeeded = true }

// Fail notes that the service is down or overloaded. The queue backs off, for at least the pause that the service asked for.
func (t *Turn) Fail(cause error, asked time.Duration) {
	t.queues.mu.Lock()
	defer t.queues.mu.Unlock()
	t.failed = true
	t.queue.pace.fail(t.start, t.isRetry, cause, asked, t.queues.tasks.Now())
}

// Failed reports whether Fail has been called.
func (t *Turn) Failed() bool { return t.failed }

func (t *Turn) End() {
	t.queues.mu.Lock()
	defer t.queues.mu.Unlock()
	t.end()
}

func (t *Turn) end() {
	switch q := t.queue; {
	case t.failed:
	case t.succeeded:
		q.pace.succeed(t.start)
	default:
		q.pace.giveBack(t.start)
	}
	t.queue.active--
	t.queue.changed.Raise()
}
