package ledger

// KnownToken is a token that `access` has listed, by its keyed hash. Agent is "" for an operator's.
type KnownToken struct {
	Hash  Hash
	Agent string
}

type knownTokens []KnownToken

func (all *knownTokens) fields(c *codec) {
	list(c, (*[]KnownToken)(all), func(t *KnownToken, c *codec) {
		text(c, &t.Hash)
		text(c, &t.Agent)
	})
}

// HashOfToken takes a token's SHA-256.
func (l *Ledger) HashOfToken(digest [32]byte) Hash { return l.Hash("token", string(digest[:])) }

// KnownTokens lists the tokens, from the one that a config listed longest ago.
func (r Reader) KnownTokens() ([]KnownToken, error) {
	var all knownTokens
	_, err := r.read(tokensKey, &all)
	return all, err
}

// PutKnownTokens begins a new revision, since an agent's name is part of its calls' keys.
func (tx *Tx) PutKnownTokens(all []KnownToken) {
	tx.put(tokensKey, new(knownTokens(all)))
	tx.beginRevision()
}
