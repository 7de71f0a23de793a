package ledger

// IdentityKey holds a ledger's id, which tells it from any other. It is written once, and goes with a backup or a migration.
const IdentityKey = "_/id"

// IdentityOf gives "" for a store whose ledger has no id yet, or that has no ledger.
func IdentityOf(store Store) (string, error) {
	return Read(withoutKeys(store), func(v *View) (string, error) {
		var id raw
		_, err := v.read(IdentityKey, &id)
		return string(id), err
	})
}

// Identify gives the ledger's id, and makes one if it has none.
func (l *Ledger) Identify() (string, error) {
	var id raw
	err := l.Update(func(tx *Tx) error {
		id = nil
		found, err := tx.read(IdentityKey, &id)
		if err == nil && !found {
			id = raw(NewID(l.sched))
			tx.put(IdentityKey, &id)
		}
		return err
	})
	return string(id), err
}
