package sched

import (
	"container/list"
	"maps"
	"slices"
	"time"
)

// WaitingQueue describes a queue in which items wait.
type WaitingQueue struct {
	QueueStatus
	// Active counts the turns that are under way.
	Active int
	// NextTry is when the back-off ends, or zero if there is none.
	NextTry time.Time
	// Subjects are those of the first items that have one.
	Subjects []string
}

// Waiting lists the queues in which items wait, by name, each with at most so many subjects.
func (qs *Queues) Waiting(subjects int) (found []WaitingQueue) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(qs.queues)) {
		q := qs.queues[name]
		w := WaitingQueue{QueueStatus: q.status(), Active: q.active}
		if w.Waiting == 0 {
			continue
		}
		if next := q.pace.nextStart(q.firstTries.Len() == 0); next.After(qs.tasks.Now()) {
			w.NextTry = next
		}
		for _, line := range []*list.List{&q.firstTries, &q.retries} {
			for e, seen := line.Front(), len(w.Subjects); e != nil && seen < subjects; e, seen = e.Next(), seen+1 {
				if subject := e.Value.(*place).Subject; subject != "" {
					w.Subjects = append(w.Subjects, subject)
				}
			}
		}
		found = append(found, w)
	}
	return found
}
