package initconfig

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// description is an OpenAPI file that may be for some of the calls.
type description struct {
	*openapi.Document
	file          string
	writes, reads []*openapi.Operation
	// bases has, for each origin that it describes, the path below which its own paths lie.
	bases map[wire.Origin]wire.Path
}

func loadDescription(file string) (*description, error) {
	document, err := openapi.Load(file)
	if err != nil {
		return nil, err
	}
	d := &description{Document: document, file: file, writes: document.Writes(), reads: document.Reads(), bases: map[wire.Origin]wire.Path{}}
	return d, d.err()
}

func (d *description) err() error {
	if d.Err() != nil {
		return fmt.Errorf("%s: %w", d.file, d.Err())
	}
	return nil
}

// place chooses the origins that the description is for. Those are its own servers. If none of them was called, it is
// the origin with the most writes that it describes, since a program may call a staging server or a stand-in.
func (d *description) place(origins [][]*observation) {
	var hosts []string
	var bases []wire.Path
	for _, server := range d.Servers() {
		if parsed, err := url.Parse(server); err == nil {
			base, _ := wire.CleanPath(parsed.EscapedPath())
			hosts, bases = append(hosts, parsed.Host), append(bases, base)
		}
	}
	isOwn := func(calls []*observation) bool {
		return slices.Contains(hosts, calls[0].Origin.Address) || slices.Contains(hosts, calls[0].Origin.Host())
	}
	hasOwn, most := slices.ContainsFunc(origins, isOwn), 0
	routes := propose(d.writes, nil, "")
	for _, calls := range origins {
		writes := filter(calls, (*observation).isWrite)
		if len(writes) == 0 || hasOwn && !isOwn(calls) {
			continue
		}
		base, n := bestBase(routes, writes, append(slices.Clip(bases), commonBase(writes), nil))
		if n > most && !hasOwn {
			clear(d.bases)
		}
		if n > most || n > 0 && hasOwn {
			d.bases[calls[0].Origin], most = base, n
		}
	}
}

// bestBase gives the base below which the routes match the most writes, and their number.
func bestBase(routes []*route, writes []*observation, bases []wire.Path) (best wire.Path, most int) {
	for _, base := range bases {
		n := len(filter(writes, func(c *observation) bool {
			return c.isBelow(base) && !slices.Contains(c.isSecret[:len(base)], true) && matching(routes, c.Request.Method, c.path[len(base):]) != nil
		}))
		if n > most {
			best, most = base, n
		}
	}
	return best, most
}

// matching gives the first route for a path. Failing that, it gives one whose last parameter may have the path's slashes.
func matching(routes []*route, method string, texts wire.Path) *route {
	routes = filter(routes, func(r *route) bool { return r.Method == method })
	for _, r := range routes {
		if r.path.matches(texts) {
			return r
		}
	}
	for _, r := range routes {
		if n := len(r.path.segments); n > 1 && n < len(texts) && fileName.MatchString(texts[len(texts)-1]) && r.path.matches(texts[:n]) && r.path.extendToRest() {
			return r
		}
	}
	return nil
}

// operationsBelow gives the operations that lie below an upstream's url, with their paths from that url.
func (d *description) operationsBelow(origin wire.Origin, base wire.Path, operations []*openapi.Operation) (below []*openapi.Operation) {
	own, prefix := urlOf(origin, d.bases[origin]), urlOf(origin, base)+"/"
	for _, op := range operations {
		if rest, found := strings.CutPrefix(own+op.Path, prefix); found {
			moved := *op
			moved.Path, moved.Servers = "/"+rest, nil // a call to this origin says more than the operation's own servers
			below = append(below, &moved)
		}
	}
	return below
}
