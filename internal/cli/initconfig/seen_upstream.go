package initconfig

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// seenUpstream is an upstream that is drafted from calls.
type seenUpstream struct {
	upstreamRoutes
	origin wire.Origin
	// calls are all those of the origin that lie below base.
	calls        []*observation
	descriptions []*description
	profile      *profileUse
	// inProfile counts the kinds of write that the profile's routes take as they are.
	inProfile int

	protocol, graphQL string
	// endsInSlash is true of an endpoint that was called with a final slash, which the sidecar's own requests then need.
	endsInSlash bool
	// disabledReason, if set, says why the upstream and its routes are commented out.
	disabledReason string
	credentials    []string
	// hasIssuedToken is true if the program asked for the token that it wrote with.
	hasIssuedToken bool
	readOnlyTools  map[string]bool
	// hasPOSTReads and namesOperations are signs that a POST with no route may be a read.
	hasPOSTReads, namesOperations bool
}

// draftUpstreams takes the calls of one origin. It gives one upstream, and one more for each endpoint of another protocol.
func (l *learner) draftUpstreams(calls []*observation) (upstreams []*seenUpstream, err error) {
	origin := calls[0].Origin
	descriptions := filter(l.descriptions, func(d *description) bool {
		_, describes := d.bases[origin]
		return describes
	})
	described := ""
	for _, d := range descriptions {
		described = cmp.Or(described, profileAt(append(d.Servers(), "")[0], d.Title()))
	}
	profile := findProfile(calls, l.hosts, described)
	endpoints, plain := splitByEndpoint(calls)
	newUpstream := func(base wire.Path) *seenUpstream {
		u := &seenUpstream{upstreamRoutes: upstreamRoutes{base: base}, origin: origin}
		u.calls = filter(calls, func(c *observation) bool { return c.isBelow(base) })
		upstreams = append(upstreams, u)
		return u
	}

	if profile != nil {
		newUpstream(profile.base).profile = profile
	}
	if others := filter(plain, func(c *observation) bool { return profile == nil || !c.isBelow(profile.base) }); slices.ContainsFunc(others, (*observation).isWrite) {
		newUpstream(baseOf(others, descriptions))
	}
	for _, u := range upstreams {
		var own []*observation
		own, plain = filter(plain, func(c *observation) bool { return c.isBelow(u.base) }), filter(plain, func(c *observation) bool { return !c.isBelow(u.base) })
		u.descriptions, u.credentials = descriptions, l.secrets.credentialsIn(filter(own, (*observation).isWrite))
		if err := l.draftHTTPRoutes(u, own); err != nil {
			return nil, err
		}
	}
	for _, e := range endpoints {
		var u *seenUpstream
		if len(upstreams) > 0 && upstreams[0].takesGraphQLAt(e) {
			u = upstreams[0]
		} else {
			u = newUpstream(e.path)
			u.protocol, u.disabledReason, u.calls = e.protocol, e.obstacle(), e.calls
			u.endsInSlash = len(e.path) > 0 && len(e.path) == len(e.calls[0].path) && strings.HasSuffix(e.calls[0].Request.Path(), "/")
		}
		u.credentials = append(u.credentials, l.secrets.credentialsIn(filter(e.calls, (*observation).isWrite))...)
		l.draftOperationRoutes(u, e)
	}
	for _, u := range upstreams {
		u.hasIssuedToken = slices.ContainsFunc(u.calls, func(c *observation) bool {
			_, token, _ := strings.Cut(c.Request.Header.Get("Authorization"), " ")
			return c.isWrite() && l.issuedTokens[token]
		})
	}
	return upstreams, nil
}

// baseOf gives the path for the url of an upstream with no profile. The reads count too, since a lookup is one.
func baseOf(calls []*observation, descriptions []*description) wire.Path {
	writes := filter(calls, (*observation).isWrite)
	if len(descriptions) > 0 {
		base := descriptions[0].bases[calls[0].Origin]
		isBelow := func(d *description) bool {
			return (&parsedCall{path: d.bases[calls[0].Origin]}).isBelow(base)
		}
		if every(descriptions, isBelow) && every(writes, func(c *observation) bool { return c.isBelow(base) }) {
			return base
		}
		return nil
	}
	base := commonBase(writes)
	if len(base) == 0 {
		return nil
	}
	return commonBase(append(writes, filter(calls, func(c *observation) bool {
		return c.reason == aRead && wire.IsSuccess(c.status()) && len(c.path) > len(base) && c.path[0] == base[0]
	})...))
}

// takesGraphQLAt gives an HTTP upstream the `graphql` for an endpoint, if it can have that.
func (u *seenUpstream) takesGraphQLAt(e *endpoint) bool {
	if e.protocol != wire.GraphQL || u.protocol != "" || u.graphQL != "" || len(e.path) != len(e.calls[0].path) {
		return false
	}
	shared := 0
	for shared < min(len(u.base), len(e.path)) && u.base[shared] == e.path[shared] {
		shared++
	}
	rest := e.path[shared:].String()
	if shared == len(e.path) || strings.Trim(strings.ToLower(rest), "abcdefghijklmnopqrstuvwxyz0123456789/._-") != "" {
		return false
	}
	u.graphQL = strings.TrimSuffix(strings.Repeat("../", len(u.base)-shared), "/") + rest
	return true
}

// add takes a route for plain HTTP.
func (u *seenUpstream) add(r *seenRoute) {
	if param := r.pathCredential(len(u.base)); param != "" {
		u.credentials = append(u.credentials, "path."+param)
	}
	last := r.path.last().prefix
	u.namesOperations = u.namesOperations || r.path.last().param == "" && isAction(last) && len(words(last)) > 1 && !strings.ContainsAny(last, "-_")
	u.hasPOSTReads = u.hasPOSTReads || r.disabledReason != ""
	if r.ID == "" {
		r.ID = nameOfWrite(r.route)
	}
	r.Summary = ""
	u.routes = append(u.routes, r.route)
}

func (u *seenUpstream) hasPathCredential() bool {
	return slices.ContainsFunc(u.credentials, func(place string) bool { return strings.HasPrefix(place, "path.") })
}

// guardsUnmatched reports whether writes that the program did not make this time can be guarded too. A read that is
// sent as POST would then be replayed, so nothing may suggest that the upstream has any.
func (u *seenUpstream) guardsUnmatched() bool {
	switch {
	case u.profile != nil: // it would switch off the profile's extended routes
		return false
	case u.hasPOSTReads, u.hasPathCredential(): // only a route can name a part of the path
		return false
	case u.protocol != "": // the sidecar itself tells queries and read-only tools from writes
		return u.protocol == wire.GraphQL || u.protocol == wire.MCP
	default:
		return !u.namesOperations && !slices.ContainsFunc(u.calls, func(c *observation) bool {
			return c.isUnguardedPOST() && c.reason != aGraphQLQuery || c.isModelHost() || c.carried.protocol != "" && c.carried.protocol != wire.GraphQL
		})
	}
}

// suggestedName is that of the profile, the domain, the description, or the segment that all routes begin with.
func (u *seenUpstream) suggestedName(s secrets) string {
	host := u.origin.Host()
	var names []string
	if u.profile != nil {
		names = append(names, u.profile.name)
	}
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err != nil && !u.origin.IsLocal() {
		domain, _ := publicsuffix.EffectiveTLDPlusOne(host) // a bare name has none
		own, _, _ := strings.Cut(cmp.Or(domain, host), ".")
		first, _, _ := strings.Cut(host, ".")
		if slices.Contains([]string{"amazonaws", "googleapis", "example", "internal"}, own) {
			own = first
		}
		if own == "www" && len(u.base) > 0 { // www.googleapis.com/calendar/v3
			own = u.base[0]
		}
		names = append(names, own)
	}
	for _, d := range u.descriptions {
		names = append(names, append(words(d.Title()), "")[0])
	}
	names = append(names, u.protocol)
	if len(u.routes) > 0 && len(u.routes[0].path.segments) > 0 {
		first := u.routes[0].path.segments[0]
		if !isAction(first.prefix) && every(u.routes, func(r *route) bool { return len(r.path.segments) > 0 && r.path.segments[0] == first }) {
			names = append(names, first.prefix)
		}
	}
	for _, name := range names {
		if plain := strings.Join(words(name), "-"); plain != "" && len(plain) <= 24 && plain[0] >= 'a' && !s.hasSecret(name) {
			return plain
		}
	}
	return "api"
}

func (u *seenUpstream) url() string {
	if u.endsInSlash {
		return urlOf(u.origin, u.base) + "/"
	}
	return urlOf(u.origin, u.base)
}

func (u *seenUpstream) write(p *yamlWriter) {
	if u.disabledReason != "" {
		p.line("  # REVIEW: not guarded, because %s.", u.disabledReason)
		enabled, text := *u, new(yamlWriter)
		enabled.disabledReason = ""
		enabled.write(text)
		for line := range strings.Lines(text.String()) {
			p.WriteString("  # " + line[2:])
		}
		return
	}
	p.line("  %s:", scalar(u.name))
	if u.profile != nil {
		p.line("    profile: %[1]s   # `sidecar profiles %[1]s` prints its routes", u.profile.name)
	}
	if u.profile == nil || u.url() != ownURL(u.profile.name) {
		p.line("    url: %s", scalar(u.url()))
	}
	if u.protocol != "" {
		p.line("    protocol: %s", u.protocol)
	}
	if u.protocol == wire.GRPC {
		p.line("    descriptors: api.binpb")
	}
	if u.graphQL != "" && (u.profile == nil || u.graphQL != "/graphql" || u.profile.name != "github") {
		p.line("    graphql: %s", scalar(u.graphQL))
	}
	slices.Sort(u.credentials)
	credentials := slices.Compact(u.credentials)
	if u.profile != nil {
		credentials = filter(credentials, func(place string) bool { return !slices.Contains(u.profile.credentials, place) })
	}
	p.credentials(credentials)
	if u.hasPathCredential() && !slices.ContainsFunc(u.calls, func(c *observation) bool { return c.isWrite() && c.hasCredentialHeader() }) {
		p.line("    tenant: credentials   # the token in the path says where a call goes")
	} else if u.hasIssuedToken {
		p.refreshedTokens()
	}
	if u.guardsUnmatched() && u.protocol == wire.GraphQL {
		p.line("    unmatched: guard   # also guards the mutations that have no route")
	} else if u.guardsUnmatched() { // it is off, since a read that the program makes only later would get an old response
		p.line("    # unmatched: guard   # REVIEW: also guards writes with no route. Enable it unless %s.", map[string]string{
			"": "the API takes reads as POST", wire.MCP: "a tool only reads and is not marked so",
		}[u.protocol])
	}
}
