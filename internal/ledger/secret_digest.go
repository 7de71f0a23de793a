package ledger

// SecretDigest recognises a secret, and cannot be turned back into it.
type SecretDigest struct {
	Length int
	Hash   Hash
}

// DigestSecret keeps 48 bits of a keyed hash, which is enough to pick a secret out of any body.
func (l *Ledger) DigestSecret(secret string) SecretDigest {
	return SecretDigest{Length: len(secret), Hash: l.Hash("secret", secret)[:6]}
}

func (d *SecretDigest) fields(c *codec) {
	number(c, &d.Length)
	text(c, &d.Hash)
}
