package ledger

import "math"

// Plan is a route as it stood at some time. Effects refer to it by ID.
type Plan struct {
	ID, Route, Keying string
	// Source is stored encrypted, since a template or a URL can hold a secret.
	Source []byte
	// Spent is true once it is known that no effect under this plan is left.
	Spent bool
}

func (p *Plan) fields(c *codec) {
	text(c, &p.ID, &p.Route, &p.Keying)
	text(c, &p.Source)
	c.flag(&p.Spent)
}

// PutPlan writes a plan.
func (tx *Tx) PutPlan(p Plan) {
	p.Source = tx.ledger.keys.Seal(planPrefix+p.ID, p.Source)
	tx.put(planPrefix+p.ID, &p)
}

// Plan reads a plan that an effect refers to.
func (r Reader) Plan(id string) (Plan, error) {
	var p Plan
	if err := r.need(planPrefix+id, &p); err != nil {
		return p, err
	}
	return p, r.ledger.open(planPrefix+id, p.Source, (*raw)(&p.Source))
}

// PlanIDs lists every plan. There is one for each version that a route has had.
func (v *View) PlanIDs() ([]string, error) { return v.keys(Range{Prefix: planPrefix}, math.MaxInt) }
