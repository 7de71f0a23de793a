package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// RouteVersion is the stored form of a route and its upstream. With it, an effect is settled and undone by its route as
// that was when the effect was claimed.
type RouteVersion struct {
	// ID is a hash of Source.
	ID     string
	Source []byte

	// keyRules, fingerprintRules and headerRules change with the settings that a call's key, its fingerprint and the kinds of its headers rest on.
	keyRules, fingerprintRules, headerRules string
	// subjectRules is fingerprintRules without the fields that are ignored.
	subjectRules string
	// callerKeyRules is the part of keyRules that the hash of a caller's key rests on, without the id.
	callerKeyRules string
	when           string
	marksHash      string // changes when the same call would look different to a lookup
}

type versionSource struct {
	Route    *config.Route   `json:"route"`
	Upstream config.Upstream `json:"upstream"`
}

func versionOf(r *config.Route, route *Route) RouteVersion {
	up := route.Upstream
	u := up.source
	u.Headers, u.OAuth2 = nil, nil // they are credentials, and are always taken fresh
	u.GraphQL = config.Text{}
	u.TLS, u.Proxy, u.Listen, u.Profile = config.TLS{}, config.Text{}, "", config.Text{}
	var p RouteVersion
	p.Source, p.ID = digest(versionSource{r, u})
	p.when = r.When.Value
	var keyAt []config.Text
	if k := r.UpstreamKey; k != nil {
		keyAt = []config.Text{k.Header, k.Field}
	}
	_, p.headerRules = digest(route.headerRules)
	_, p.subjectRules = digest([]any{route.rules.Headers, up.URL(), r.Match, u.Credentials})
	_, p.fingerprintRules = digest([]any{p.subjectRules, route.rules.IgnoreQuery, route.rules.IgnoreBody, route.rules.IgnoreInParts})
	_, p.callerKeyRules = digest([]any{route.KeyMode, r.GeneratedKeys, r.Read, keyAt, u.Tenant, p.headerRules, p.subjectRules})
	_, p.keyRules = digest([]any{r.ID, up.Name, r.Key.Parts, p.callerKeyRules, p.fingerprintRules})
	_, p.marksHash = digest([]any{up.Origin, up.BasePath, r.Match, r.Mark, r.Before, r.KeyHeader, keyAt, r.UpstreamKey != nil && r.UpstreamKey.Quoted})
	return p
}

func digest(v any) (source []byte, id string) {
	source, _ = json.Marshal(v) // settings are plain data
	sum := sha256.Sum256(source)
	return source, hex.EncodeToString(sum[:10])
}

// RouteByVersion returns the configured route whose version has this ID, or nil.
func (p *Policy) RouteByVersion(id string) *Route { return p.byVersion[id] }

// RouteOfVersion is RouteByVersion, but compiles a version from an earlier config, whose source it reads only once.
func (p *Policy) RouteOfVersion(id string, readSource func(id string) ([]byte, error)) (*Route, error) {
	if route := p.byVersion[id]; route != nil {
		return route, nil
	}
	p.derived.Lock()
	route := p.derived.stored[id]
	p.derived.Unlock()
	if route != nil {
		return route, nil
	}
	source, err := readSource(id)
	if err == nil {
		route, err = p.CompileStored(source)
	}
	if err != nil {
		return nil, err
	}
	p.derived.Lock()
	defer p.derived.Unlock()
	p.derived.stored[id] = route
	return route, nil
}

// ErrStoredRoute says that this release cannot use a route version.
var ErrStoredRoute = errors.New("a stored route does not compile")

// CompileStored compiles the Source of a route version from an earlier config. The route takes the `headers`, the descriptors and the
// connection settings of a current upstream only if that has the same URL. No other server may get those headers.
func (p *Policy) CompileStored(source []byte) (*Route, error) {
	var version versionSource
	if err := json.Unmarshal(source, &version); err != nil || version.Route == nil {
		return nil, errors.Join(ErrStoredRoute, err)
	}
	c := newCompiler(p.env)
	c.stored = true
	up := c.upstream(version.Route.Upstream.Value, version.Upstream)
	for _, now := range p.upstreams {
		if now.Origin == up.Origin && now.BasePath == up.BasePath && (up.Link == nil || now.Name == up.Name) {
			up.headers, up.Link = now.headers, now.Link
			if now.Protocol() == up.Protocol() && now.Translation != nil {
				up.Translation, up.Service.Codec = now.Translation, now.Translation
			}
		}
	}
	if up.Translation == nil {
		c.translation(p, up)
	}
	if up.Link == nil {
		up.Link = &wire.Link{Dial: string(version.Upstream.Dial), Proxy: p.Link.Proxy, HTTP2: needsHTTP2(&version.Upstream)}
	}
	route := c.route(p, up, version.Route)
	if len(c.errs) > 0 {
		return nil, fmt.Errorf("%w: %q: %w", ErrStoredRoute, route.Name, errors.Join(c.errs...))
	}
	return route, nil
}

// ForSettling returns the route by which to settle an effect that was claimed under r. That is the current route, so
// that a corrected lookup applies. But if the marks or the upstream key have changed, it is r: the current route would
// miss the effect, and it would be sent twice.
func (r *Route) ForSettling() *Route {
	if now := r.policy.Route(r.ID); now != nil && now.Version.marksHash == r.Version.marksHash {
		return now
	}
	return r
}
