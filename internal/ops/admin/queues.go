package admin

import (
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// maxQueuedShown is how many of a queue's effects are listed.
const maxQueuedShown = 5

// Queue is the work that waits for its turn at one upstream, on this replica.
type Queue struct {
	// Upstream is empty for a queue of notices, and if the effects that wait cannot be read.
	Upstream string `json:"upstream,omitempty"`
	Notices  bool   `json:"notices,omitempty"`
	Waiting  int    `json:"waiting"`
	Active   int    `json:"active"`
	// Failure is why the queue backs off. Without one, the work waits only for the requests that are under way.
	Failure string `json:"failure,omitempty"`
	// NextTry is when the back-off ends.
	NextTry time.Time `json:"next_try,omitzero"`
	// Effects are the first that wait.
	Effects []Effect `json:"effects"`
}

// QueueList has the queues in which something waits, and the newest runs whose commit or abort has not ended.
type QueueList struct {
	Queues []Queue `json:"queues"`
	// Runs also covers work that is in no queue here: on another replica, paused, or between two tries.
	Runs []Run `json:"runs"`
}

func (a *api) listQueues(*http.Request) (int, any, error) {
	list := QueueList{Queues: []Queue{}}
	for _, waiting := range a.Queues.Waiting(maxQueuedShown) {
		queue, err := a.queueOf(waiting)
		if err != nil {
			return 0, nil, err
		}
		list.Queues = append(list.Queues, queue)
	}
	err := a.Ledger.View(func(v *ledger.View) (err error) {
		list.Runs, _, err = pageOfRuns(v, []lifecycle.Label{lifecycle.LabelCommitting, lifecycle.LabelUndoing}, "", maxWaitingShown, false)
		return err
	})
	for i := 0; err == nil && i < len(list.Runs); i++ {
		list.Runs[i].Waiting, err = a.Runs.Waiting(list.Runs[i].ID)
	}
	return http.StatusOK, list, err
}

// queueOf names the upstream after an effect's route, because a queue's own name is a URL, which may hold a secret.
func (a *api) queueOf(waiting sched.WaitingQueue) (Queue, error) {
	queue := Queue{Notices: len(waiting.Subjects) == 0, Waiting: waiting.Waiting, Active: waiting.Active, NextTry: waiting.NextTry.UTC(), Effects: []Effect{}}
	if waiting.Failure != nil {
		queue.Failure = new(scrub.Scrubber).Text(waiting.Failure.Error())
	}
	var last *ledger.Effect
	err := a.Ledger.View(func(v *ledger.View) error {
		for _, id := range waiting.Subjects {
			if e, err := v.Effect(id); err != nil {
				return err
			} else if e != nil {
				queue.Effects, last = append(queue.Effects, effectOf(e)), e
			}
		}
		return nil
	})
	if last != nil {
		if route, err := a.Engine.Route(last); err == nil {
			queue.Upstream = route.Upstream.Name
		}
	}
	a.prepareForDisplay(queue.Effects)
	return queue, err
}
