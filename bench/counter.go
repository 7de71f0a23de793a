package bench

import (
	"fmt"
	"sync"
)

// effectCounter issues keys. For each, it records the effects at the upstream and whether a caller got a response.
type effectCounter struct {
	mu   sync.Mutex
	keys []keyCount
}

type keyCount struct {
	effects  int32
	answered bool
}

// issue gives a key that has not been used.
func (t *effectCounter) issue() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys = append(t.keys, keyCount{})
	return len(t.keys) - 1
}

// issued is the number of keys so far, and so the next key.
func (t *effectCounter) issued() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.keys)
}

// recordEffect counts an effect at the upstream. It reports false for a key that was never issued.
func (t *effectCounter) recordEffect(key int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if key < 0 || key >= len(t.keys) {
		return false
	}
	t.keys[key].effects++
	return true
}

func (t *effectCounter) recordAnswer(key int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keys[key].answered = true
}

func (t *effectCounter) wasAnswered(key int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.keys[key].answered
}

// verify fails if a key took effect twice, or was answered and never took effect.
func (t *effectCounter) verify() (answered int, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var duplicates, lost int
	for _, k := range t.keys {
		if k.effects > 1 {
			duplicates++
		}
		if k.answered {
			answered++
			if k.effects == 0 {
				lost++
			}
		}
	}
	if duplicates > 0 || lost > 0 {
		return answered, fmt.Errorf("%d keys took effect more than once, and %d were answered but never took effect", duplicates, lost)
	}
	return answered, nil
}
