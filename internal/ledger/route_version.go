package ledger

import "math"

// RouteVersion is a route as it stood at some time. Effects refer to it by ID.
type RouteVersion struct {
	ID, Route, KeySettings string
	// Source is stored encrypted, since a template or a URL can hold a secret.
	Source []byte
	// Unused is true once it is known that no effect under this route version is left.
	Unused bool
}

func (p *RouteVersion) fields(c *codec) {
	text(c, &p.ID, &p.Route, &p.KeySettings)
	text(c, &p.Source)
	c.flag(&p.Unused)
}

func (tx *Tx) PutRouteVersion(p RouteVersion) {
	p.Source = tx.ledger.keys.Seal(routeVersionPrefix+p.ID, p.Source)
	tx.put(routeVersionPrefix+p.ID, &p)
}

// RouteVersion reads a route version that an effect refers to.
func (r Reader) RouteVersion(id string) (RouteVersion, error) {
	var p RouteVersion
	if err := r.need(routeVersionPrefix+id, &p); err != nil {
		return p, err
	}
	return p, r.ledger.open(routeVersionPrefix+id, p.Source, (*raw)(&p.Source))
}

// RouteVersionIDs lists every route version. There is one for each version that a route has had.
func (v *View) RouteVersionIDs() ([]string, error) {
	return v.keys(Range{Prefix: routeVersionPrefix}, math.MaxInt)
}
