package ledger

// This file keeps memos: encrypted notes on which no decision about a call rests. One that has an
// effect's id for its name is removed with that effect.

// Memo reads a memo, or gives nil if there is none.
func (r Reader) Memo(name string) ([]byte, error) {
	var sealed, content raw
	if found, err := r.read(memoPrefix+name, &sealed); err != nil || !found {
		return nil, err
	}
	err := r.ledger.open(memoPrefix+name, sealed, &content)
	return content, err
}

func (tx *Tx) PutMemo(name string, content []byte) {
	sealed := raw(tx.ledger.keys.Seal(memoPrefix+name, content))
	tx.put(memoPrefix+name, &sealed)
}
