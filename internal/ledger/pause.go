package ledger

import "time"

// Pause stops new effects. With neither an Upstream nor a Route, it stops all of them.
type Pause struct {
	// Upstream is a name, and Route an id.
	Upstream string    `json:"upstream,omitempty"`
	Route    string    `json:"route,omitempty"`
	By       string    `json:"by"`
	Reason   string    `json:"reason,omitempty"`
	Since    time.Time `json:"since"`
}

type pauses []Pause

func (all *pauses) fields(c *codec) {
	list(c, (*[]Pause)(all), func(p *Pause, c *codec) {
		text(c, &p.Upstream, &p.Route, &p.By, &p.Reason)
		c.time(&p.Since)
	})
}

// Pauses lists the pauses in force, from the oldest. A claim reads them, so none is made once a pause has been written.
func (r Reader) Pauses() ([]Pause, error) {
	var all pauses
	_, err := r.read(pausesKey, &all)
	return all, err
}

func (tx *Tx) PutPauses(all []Pause) { tx.put(pausesKey, new(pauses(all))) }
