package ledger

// LockState is a lock as one reading found it.
type LockState struct {
	// Last is the effect that took it last, or nil. It still has it if it is Locked.
	Last *Effect
}

func (r Reader) LockState(lock Hash) (LockState, error) {
	last, err := r.EffectByHash(lock)
	if last != nil && last.Lock != lock { // its id has gone on to another request
		last.Locked = false
	}
	return LockState{last}, err
}

func (s LockState) Free() bool { return s.Last == nil || !s.Last.Locked }

// TakeLock gives an effect its lock, if it has one, until it is neither sending nor undoing. It
// fails if anyone has had the lock since it was seen free, so what was read meanwhile still holds.
// The effect must be put afterwards.
func (tx *Tx) TakeLock(e *Effect, seen LockState) (bool, error) {
	if e.Lock == "" {
		return true, nil
	}
	now, err := tx.LockState(e.Lock)
	if err != nil || !now.Free() || now.Last != nil && (seen.Last == nil || now.Last.ID != seen.Last.ID || now.Last.Version != seen.Last.Version) {
		return false, err
	}
	e.Locked = true
	tx.point(e.Lock, e.ID)
	return true, nil
}
