package ledger

// Announcement is what a replica tells the others of itself, in its lease.
type Announcement struct {
	// Observing is true in `mode: observe`.
	Observing bool
	// AdminToken is a keyed hash of its admin token.
	AdminToken string
}

// Announce changes this replica's announcement, and has its lease renewed at once. It does nothing if no other process can use the store.
func (l *Ledger) Announce(change func(*Announcement)) {
	if r := l.replica; r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		change(&r.announced)
		r.wake.Raise()
	}
}

// Announcements has one for each replica whose lease holds.
func (v *View) Announcements() (live []Announcement, err error) {
	leases, err := v.leases()
	for _, l := range leases {
		if v.Now.Before(l.Until) {
			live = append(live, l.Announcement)
		}
	}
	return live, err
}
