package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// RouteVersion is a route and its upstream in a form to store, so that an effect is settled and undone
// as its route stood when it was claimed.
type RouteVersion struct {
	// ID is a hash of Source.
	ID     string
	Source []byte
	// KeySettings changes when a retry would no longer get the key or the fingerprint of its first call.
	KeySettings string

	marking string // changes when the same call would look different to a lookup
}

type planSource struct {
	Route    *config.Route   `json:"route"`
	Upstream config.Upstream `json:"upstream"`
}

func planOf(r *config.Route, up *Upstream) RouteVersion {
	u := up.source
	u.Headers = nil // they are credentials, and are always taken fresh
	u.TLS, u.Proxy, u.Listen, u.Profile = config.TLS{}, config.Text{}, "", config.Text{}
	var p RouteVersion
	p.Source, p.ID = digest(planSource{r, u})
	tenant := u.Tenant.Value
	if up.Tenancy == Strict || up.Tenancy == Single { // they differ in a check, not in the key
		tenant = ""
	}
	var keyAt, otherKeyAt []config.Text
	if k := r.UpstreamKey; k != nil {
		keyAt = []config.Text{k.Header, k.Field}
		if !wire.SameName(k.Header.Value, r.KeyHeader.Value) {
			otherKeyAt = keyAt
		}
	}
	keyed := r.Fingerprint
	keyed.Ignore = nil
	for _, t := range r.Fingerprint.Ignore { // a context header is compared with the stored request, and is in no key
		l := parseLocation(t.Value)
		listed := slices.ContainsFunc(keyed.Headers, func(h config.Text) bool { return wire.SameName(h.Value, l.name) })
		if l.part != inHeader || listed || headers.IsTarget(l.name) {
			keyed.Ignore = append(keyed.Ignore, t)
		}
	}
	_, p.KeySettings = digest([]any{cmp.Or(r.Key.Mode.Value, string(Auto)), r.Key.Parts, r.KeyHeader, otherKeyAt, keyed, tenant, u.Credentials})
	_, p.marking = digest([]any{up.Origin, up.BasePath, r.Match, r.Mark, r.Before, r.KeyHeader, keyAt, r.UpstreamKey != nil && r.UpstreamKey.Quoted})
	return p
}

func digest(v any) (source []byte, id string) {
	source, _ = json.Marshal(v) // settings are plain data
	sum := sha256.Sum256(source)
	return source, hex.EncodeToString(sum[:10])
}

// RouteByVersion is the configured route whose plan has this ID, or nil.
func (p *Policy) RouteByVersion(id string) *Route { return p.plans[id] }

// CompileStored compiles the Source of a plan from an earlier config. If its upstream still has the same
// URL it takes that upstream's present `headers`, which no other server must get, and its way there.
func (p *Policy) CompileStored(source []byte) (*Route, error) {
	var plan planSource
	if err := json.Unmarshal(source, &plan); err != nil || plan.Route == nil {
		return nil, errors.Join(errors.New("a stored route cannot be read"), err)
	}
	c := &compiler{env: p.env}
	up := c.upstream(plan.Route.Upstream.Value, plan.Upstream)
	for _, now := range p.upstreams {
		if now.Origin == up.Origin && now.BasePath == up.BasePath && (up.Link == nil || now.Name == up.Name) {
			up.headers, up.Link = now.headers, now.Link
		}
	}
	if up.Link == nil {
		up.Link = &wire.Link{Dial: string(plan.Upstream.Dial), Proxy: p.Link.Proxy}
	}
	route := c.route(p, up, plan.Route)
	if len(c.errs) > 0 {
		return nil, fmt.Errorf("the stored route %q does not compile: %w", route.Name, errors.Join(c.errs...))
	}
	return route, nil
}

// ForSettling is the route by which to settle an effect that was claimed under r. That is the route as
// it is now, so that a mended lookup counts, unless the first send went out with other marks or
// another key: by those it would be missed, and sent twice.
func (r *Route) ForSettling() *Route {
	if now := r.policy.Route(r.ID); now != nil && now.Version.marking == r.Version.marking {
		return now
	}
	return r
}
