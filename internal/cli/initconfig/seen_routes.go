package initconfig

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file drafts the routes for the plain HTTP calls of one upstream.

// seenRoute is a route with the calls that it was drafted for.
type seenRoute struct {
	*route
	calls       []*observation
	isDescribed bool
}

// draftHTTPRoutes takes the calls that are in no other protocol.
func (l *learner) draftHTTPRoutes(u *seenUpstream, calls []*observation) error {
	var writes, reads []*openapi.Operation
	for _, d := range u.descriptions {
		writes, reads = append(writes, d.operationsBelow(u.origin, u.base, d.writes)...), append(reads, d.operationsBelow(u.origin, u.base, d.reads)...)
	}
	described := propose(writes, reads, "")
	index := indexItems(described, reads)
	seen := l.groupByRoute(u, filter(calls, func(c *observation) bool { return c.reason != aRead }), described)
	neighbours := filter(described, func(r *route) bool { return r.disabledReason != "" })
	u.hasPOSTReads = u.hasPOSTReads || len(neighbours) > 0
	for _, r := range seen {
		if !r.decideOnGuarding() {
			neighbours = append(neighbours, r.route)
			continue
		}
		ofProfile := u.profileRouteOf(r)
		if ofProfile != nil && !r.adoptProfileRoute(ofProfile) {
			u.inProfile++
			continue
		}
		if ofProfile == nil && u.isLeftOutByProfile(r) {
			r.disabledReason = "the profile guards only some calls at this path, and this route would take them all"
		}
		r.useWhatWasSeen(l.secrets)
		if r.isDescribed {
			r.undo = index.undoOf(r.route)
		}
		if r.isDescribed && (ofProfile == nil || ofProfile.Lookup == nil) {
			r.lookup = index.lookupOf(r.route)
		}
		if r.undo == nil && r.disabledReason == "" {
			r.undo = l.seenUndo(r, seen, len(u.base))
		}
		if ofProfile != nil && r.undo == nil && r.lookup == nil {
			u.inProfile++
			continue
		}
		u.add(r)
	}
	sortRoutes(u.routes)
	own := filter(u.routes, func(r *route) bool { return !r.changesProfile })
	off := filter(u.routes, func(r *route) bool { return r.disabledReason != "" && !slices.Contains(neighbours, r) })
	return excludeDisabled(own, slices.Concat(neighbours, off, u.profileNeighbours()))
}

// groupByRoute gives a route for each kind of call, in the order of the first calls.
func (l *learner) groupByRoute(u *seenUpstream, calls []*observation, described []*route) (seen []*seenRoute) {
	routeOf := map[*observation]*route{}
	var others []*observation
	for _, c := range calls {
		if c.action().name == "" {
			routeOf[c] = matching(described, c.Request.Method, c.path[len(u.base):])
		}
		if routeOf[c] == nil {
			others = append(others, c)
		}
	}
	byMatch := map[string]*route{}
	for i, p := range guessPaths(others, len(u.base), l.values) {
		c, a := others[i], others[i].action()
		if l.secrets.hasSecret(a.condition) {
			a = action{}
		}
		match := c.Request.Method + p.shape() + a.condition
		if byMatch[match] == nil {
			r := &route{Operation: &openapi.Operation{Method: c.Request.Method, ID: a.name}, path: p}
			if a.name != "" {
				r.when, u.namesOperations = []string{a.condition}, true
			}
			byMatch[match] = r
		}
		routeOf[c] = byMatch[match]
	}
	isGuessed, grouped := map[*route]bool{}, map[*route]*seenRoute{}
	for _, r := range byMatch {
		isGuessed[r] = true
	}
	for _, c := range calls {
		r := routeOf[c]
		if grouped[r] == nil {
			grouped[r] = &seenRoute{route: r, isDescribed: !isGuessed[r]}
			seen = append(seen, grouped[r])
		}
		grouped[r].calls = append(grouped[r].calls, c)
	}
	return seen
}

// decideOnGuarding reports whether the route belongs in the draft. One for a guessed read does, as a comment.
func (r *seenRoute) decideOnGuarding() bool {
	isGuessedRead := slices.ContainsFunc(r.calls, (*observation).isGuessedRead)
	switch {
	case slices.ContainsFunc(r.calls, (*observation).isWrite):
		if slices.ContainsFunc(r.calls, func(c *observation) bool { return c.carried.protocol == wire.GraphQL }) {
			r.disabledReason = "" // queries pass on any route
		}
		if isGuessedRead {
			r.reviews = append(r.reviews, "some of these calls look like reads, which a replay would answer with old data; add a `when` that picks the writes")
		}
	case !isGuessedRead:
		r.disabledReason = r.calls[0].reason
		return false
	case !r.isDescribed || !hasAny(r.describingWords(), writeVerbs):
		r.disabledReason = likeAReadReason
	}
	return true
}

// profileRouteOf gives a route of the upstream's profile, if the profile takes all of the calls.
func (u *seenUpstream) profileRouteOf(r *seenRoute) *policy.Route {
	if u.profile == nil || !every(r.calls, func(c *observation) bool { return routeFor(u.profile.policy, c) != nil }) {
		return nil
	}
	return routeFor(u.profile.policy, r.calls[0])
}

// isLeftOutByProfile is true of calls that only the `when` of a profile's route keeps from it.
func (u *seenUpstream) isLeftOutByProfile(r *seenRoute) bool {
	return r.when == nil && slices.ContainsFunc(u.profileNeighbours(), func(other *route) bool {
		return other.Method == r.Method && other.path.shape() == r.path.shape()
	})
}

// adoptProfileRoute prepares r to add an undo or a lookup to a profile's route. It reports false if it must not.
func (r *seenRoute) adoptProfileRoute(ofProfile *policy.Route) bool {
	method, written, _ := strings.Cut(ofProfile.Summary.Match, " ")
	p := parsePath(strings.ReplaceAll(written, "...}", "}"))
	if ofProfile.Undo != nil || ofProfile.KeyMode != policy.Auto || p.shape() != r.path.shape() || r.when != nil {
		return false
	}
	// On a route for every method, the undo of a PUT would also follow a DELETE. So that call gets a route of its own.
	if method == r.Method {
		for i := range p.segments {
			p.segments[i].rest = i == len(p.segments)-1 && strings.HasSuffix(written, "...}")
		}
		r.path, r.name, r.changesProfile = p, ofProfile.Name, true
	}
	r.disabledReason = ""
	return r.changesProfile || ofProfile.UpstreamKey == nil && ofProfile.Lookup == nil
}

// profileNeighbours are the profile's routes, which a wider route of the draft must not take calls from.
func (u *seenUpstream) profileNeighbours() (routes []*route) {
	if u.profile == nil {
		return nil
	}
	for _, r := range u.profile.policy.Routes {
		if method, written, _ := strings.Cut(r.Summary.Match, " "); strings.HasPrefix(written, "/") && !strings.HasSuffix(written, "...}") {
			routes = append(routes, &route{Operation: &openapi.Operation{Method: method}, path: parsePath(written), disabledReason: "the profile has it"})
		}
	}
	return routes
}

func isHeaderName(name string) bool {
	return httpguts.ValidHeaderFieldName(name) && !wire.IsNeverForwarded(name)
}

// useWhatWasSeen sets what the requests and the responses show.
func (r *seenRoute) useWhatWasSeen(s secrets) {
	ids, isJob := map[string]bool{}, false
	for _, c := range r.calls {
		if r.keyIn == "" {
			r.guessKey(c, s)
		}
		for _, name := range successFields {
			if _, isBoolean := member(c.got, name).(bool); isBoolean && r.successField == "" && c.status() == http.StatusOK {
				r.successField = name
			}
		}
		if id := textOf(member(c.got, "id")); id != "" && c.path.String() == r.calls[0].path.String() {
			ids[id] = true
		}
		isJob = isJob || c.status() == http.StatusAccepted
	}
	if r.Method == http.MethodPut && r.path.last().param == "" {
		r.createsByPUT = r.createsByPUT || len(ids) > 1 || slices.ContainsFunc(r.calls, func(c *observation) bool { return CreatesByPUT(c.SeenCall) })
	}
	if isJob {
		r.reviews = append(r.reviews, "the API answered 202, so the work may still fail; if the API reports on it, add a `poll`")
	}
}

// CreatesByPUT is true of a PUT that has added an item to a collection, and so would add another if it were sent again.
func CreatesByPUT(call SeenCall) bool {
	path, _ := wire.CleanPath(call.Request.Path())
	isCreated := call.Response != nil && call.Response.Status == http.StatusCreated
	isItem := len(path) > 1 && isPlural(path[len(path)-2]) // as in /labels/bugs
	return call.Request.Method == http.MethodPut && isCreated && len(path) > 0 && isPlural(path[len(path)-1]) && !isItem
}

func (r *seenRoute) guessKey(c *observation, s secrets) {
	for _, f := range c.Request.Header {
		if isKeyName(f.Name) && isHeaderName(f.Name) && !s.hasSecret(f.Name) {
			r.keyIn, r.keyName, r.isKeyGuessed = "header", f.Name, true
			r.hasRandomKeys = wire.SameName(f.Name, wire.HeaderKey) && likeness.IsRandomKey(f.Value)
			return
		}
	}
	visitTexts(c.sent, 1, func(names []string, _ string) {
		if isKeyName(names[0]) && !s.hasSecret(names[0]) {
			r.keyIn, r.keyName, r.isKeyGuessed = "field", names[0], true
		}
	})
}

// pathCredential gives the parameter that has a secret, if the calls have no other credential. Beside one, it is an id.
func (r *seenRoute) pathCredential(base int) string {
	for i, s := range r.path.segments {
		isCredential := func(c *observation) bool { return c.isSecret[base+i] && !c.hasCredentialHeader() }
		if s.param != "" && !s.rest && r.disabledReason == "" && slices.ContainsFunc(r.calls, isCredential) {
			return s.param
		}
	}
	return ""
}
