package journal

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	maxLines = 16
	// mergeWindow is how long identical calls share one line.
	mergeWindow = time.Second
	// effectsPerUpdate keeps a flush from holding up the claims that queue behind it.
	effectsPerUpdate = 32
)

// Repeats counts the calls that matched an effect and were not sent. Lines has the latest of them.
type Repeats struct {
	Replayed int    `json:"replayed"`
	Refused  int    `json:"refused"`
	Lines    []Line `json:"lines"`
}

// Line stands for Count identical calls, made between At and Last.
type Line struct {
	At      time.Time      `json:"at"`
	Last    time.Time      `json:"last"`
	Count   int            `json:"count"`
	Outcome dedupe.Outcome `json:"outcome"`
	Code    problem.Code   `json:"code,omitempty"`
	Run     string         `json:"run,omitempty"`
	// Why says why the call was taken for a possible duplicate.
	Why string `json:"why,omitempty"`
	// Differences says how a key-reused or possible-duplicate call differed from the first. More counts those left out.
	Differences []fingerprint.Difference `json:"differences,omitempty"`
	More        int                      `json:"more,omitempty"`
}

func (r *Repeats) count(l Line) {
	if l.Code == "" {
		r.Replayed += l.Count
	} else {
		r.Refused += l.Count
	}
}

// add drops a line of the commonest kind when it is full, so that many replays cannot push out one refusal.
func (r *Repeats) add(l Line) {
	if len(r.Lines) > 0 {
		last := &r.Lines[len(r.Lines)-1]
		if last.Outcome == l.Outcome && last.Code == l.Code && last.Run == l.Run && last.Why == l.Why && slices.Equal(last.Differences, l.Differences) && l.At.Sub(last.At) < mergeWindow {
			last.Count, last.Last = last.Count+l.Count, l.Last
			return
		}
	}
	r.Lines = append(r.Lines, l)
	if len(r.Lines) <= maxLines {
		return
	}
	kinds, commonest := map[problem.Code]int{}, l.Code
	for _, line := range r.Lines {
		kinds[line.Code]++
		if kinds[line.Code] > kinds[commonest] {
			commonest = line.Code
		}
	}
	oldest := slices.IndexFunc(r.Lines, func(line Line) bool { return line.Code == commonest })
	r.Lines = slices.Delete(r.Lines, oldest, oldest+1)
}

func (r *Repeats) merge(later *Repeats) {
	r.Replayed, r.Refused = r.Replayed+later.Replayed, r.Refused+later.Refused
	for _, line := range later.Lines {
		r.add(line)
	}
}

// readMemo treats an unreadable memo as empty. The next flush replaces it.
func readMemo[T any](r ledger.Reader, name string) (value T) {
	if content, err := r.Memo(name); err != nil || json.Unmarshal(content, &value) != nil {
		return *new(T)
	}
	return value
}

func putMemo(tx *ledger.Tx, name string, value any) error {
	content, err := json.Marshal(value)
	if err == nil {
		tx.PutMemo(name, content)
	}
	return err
}

func (j *Journal) writeRepeats(repeats map[string]*Repeats) error {
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(repeats)), effectsPerUpdate) {
		err := j.parts.Ledger.Update(func(tx *ledger.Tx) error {
			for _, id := range ids {
				if e, err := tx.Effect(id); err != nil || e == nil { // nothing would remove its memo
					continue
				}
				all := readMemo[Repeats](tx.Reader, id)
				all.merge(repeats[id])
				if err := putMemo(tx, id, all); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Of returns the repeats by effect. An effect with none is left out.
func (j *Journal) Of(effects ...string) (map[string]*Repeats, error) {
	j.flushing.RLock()
	defer j.flushing.RUnlock()
	found := map[string]*Repeats{}
	err := j.parts.Ledger.View(func(v *ledger.View) error {
		for _, id := range effects {
			all := readMemo[Repeats](v.Reader, id)
			j.mu.Lock()
			if later := j.pending.repeats[id]; later != nil {
				all.merge(later)
			}
			j.mu.Unlock()
			if len(all.Lines) > 0 {
				slices.SortStableFunc(all.Lines, func(a, b Line) int { return a.At.Compare(b.At) })
				found[id] = &all
			}
		}
		return nil
	})
	return found, err
}

const (
	maxWaitingReuses = 16
	// maxComparedBody is the largest body that is held in memory past its call, to be compared.
	maxComparedBody = 256 << 10
	maxDifferences  = 10
)

// keyReuse is a call that was refused with key-reused, and its line in the journal.
type keyReuse struct {
	effect string
	call   *policy.Call
	line   Line
}

// compareLater reports whether it queued the call. If not, the line is recorded without differences.
func (j *Journal) compareLater(r keyReuse) bool {
	if max(len(r.call.Request.Body), r.call.DecompressedSize()) > maxComparedBody {
		return false
	}
	select {
	case j.reused <- r:
		j.wake.Raise()
		return true
	default:
		return false
	}
}

func (j *Journal) compareWaiting() {
	for len(j.reused) > 0 && !j.parts.Tasks.Stopping() {
		r := <-j.reused
		found := j.compare(r)
		r.line.Differences = slices.Clone(found[:min(len(found), maxDifferences)])
		r.line.More = len(found) - len(r.line.Differences)
		j.mu.Lock()
		j.pending.add(r.effect, r.line)
		j.mu.Unlock()
	}
}

// compare returns nil if either request is incomplete.
func (j *Journal) compare(r keyReuse) []fingerprint.Difference {
	whole, err := j.parts.Ledger.Load(r.effect)
	if err != nil || whole.Request == nil {
		return nil
	}
	return r.call.DifferencesFrom(whole.Request)
}
