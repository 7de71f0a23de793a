package ledger

import (
	"cmp"
	"math"
	"strconv"
)

// RouteVersion is a route as it stood at some time. Effects refer to it by ID.
type RouteVersion struct {
	ID, Route string
	// Source is stored encrypted, since a template or a URL can hold a secret.
	Source []byte
	// Unused is true while no effect that was claimed under this version is on record.
	Unused bool
	// Review names a search for such effects that is under way. A claim clears it, so the search cannot miss that claim.
	Review string
}

func (p *RouteVersion) fields(c *codec) {
	text(c, &p.ID, &p.Route, new(string)) // formats 1 and 2 have a digest here
	text(c, &p.Source)
	c.flag(&p.Unused)
	text(c, &p.Review)
}

// AddRouteVersion stores a version as unused, unless it is on record.
func (tx *Tx) AddRouteVersion(id, route string, source []byte) error {
	found, err := tx.read(routeVersionPrefix+id, new(RouteVersion))
	if err == nil && !found {
		tx.put(routeVersionPrefix+id, &RouteVersion{ID: id, Route: route, Source: tx.ledger.keys.Seal(routeVersionPrefix+id, source), Unused: true})
	}
	return err
}

// revisionCopies lets each replica read a copy of its own, since a shared store locks what a transaction has read.
const revisionCopies = 16

// ChangeRouteVersion changes whether a version is in use, and begins a new revision. change reports whether it has done anything.
func (tx *Tx) ChangeRouteVersion(id string, change func(*RouteVersion) bool) error {
	var version RouteVersion
	err := tx.need(routeVersionPrefix+id, &version)
	if err != nil || !change(&version) {
		return err
	}
	tx.put(routeVersionPrefix+id, &version)
	tx.beginRevision()
	return nil
}

func (tx *Tx) beginRevision() {
	revision := raw(NewID(tx.ledger.sched))
	for n := range revisionCopies {
		tx.put(revisionPrefix+strconv.Itoa(n), &revision)
	}
	tx.changed = append(tx.changed, RoutesTopic)
}

// RoutesRevision changes whenever the route versions that are in use do, or the known tokens.
func (r Reader) RoutesRevision() (string, error) {
	var revision raw
	_, err := r.read(r.ledger.revisionKey, &revision)
	return string(revision), err
}

// RouteSource reads the source of a route version that an effect refers to.
func (r Reader) RouteSource(id string) (source []byte, err error) {
	var version RouteVersion
	if err := r.need(routeVersionPrefix+id, &version); err != nil {
		return nil, err
	}
	return source, r.ledger.open(routeVersionPrefix+id, version.Source, (*raw)(&source))
}

// RouteVersions lists every version that a route has had, with its Source still encrypted.
func (v *View) RouteVersions() ([]RouteVersion, error) {
	return records[RouteVersion](v, Range{Prefix: routeVersionPrefix}, math.MaxInt)
}

// ClaimedUnder is the route version by which the effect's hashes were made.
func (e *Effect) ClaimedUnder() string {
	if e.FirstRouteVersion != "" {
		return e.FirstRouteVersion
	}
	return e.RouteVersion
}

// SwitchRouteVersion has the effect sent or undone by another version of its route.
func (e *Effect) SwitchRouteVersion(id string) {
	if id != e.RouteVersion {
		e.FirstRouteVersion, e.RouteVersion = e.ClaimedUnder(), id
	}
}

// EachEffect visits the effects from the oldest, until stop says so. Each page is read in a view of its own.
func (l *Ledger) EachEffect(stop func() bool, visit func(*Effect)) error {
	const pageSize = 256
	for r := (Range{Prefix: effectPrefix}); !stop(); {
		visited := 0
		err := l.View(func(v *View) (failure error) {
			err := v.snapshot.Scan(r, func(key string, value []byte) bool {
				e := &Effect{ID: key[len(effectPrefix):]}
				failure = unpack(key, value, e)
				if failure == nil {
					visit(e)
				}
				r.After, visited = key, visited+1
				return failure == nil && visited < pageSize
			})
			return cmp.Or(err, failure)
		})
		if err != nil || visited < pageSize {
			return err
		}
	}
	return nil
}
