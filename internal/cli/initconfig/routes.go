package initconfig

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// route is a proposal for one operation.
type route struct {
	*openapi.Operation
	path path

	name string
	// disabledReason, if set, says why the route is commented out.
	disabledReason string
	when           []string
	// keyIn is "header" or "field" if the upstream takes an idempotency key. keyName names that header or field.
	keyIn, keyName string
	undo           *undo
}

// propose returns a route for each write, in matching order. server is the description's URL for the upstream.
// The writes that are not chosen get no route, but may serve as undos.
func propose(writes []*openapi.Operation, server string, isChosen func(*route) bool) ([]*route, error) {
	var routes []*route
	taken := map[string]*route{}
	for _, op := range writes {
		r := &route{Operation: op, path: parsePath(op.Path)}
		if len(op.Servers) > 0 && !slices.Contains(op.Servers, server) {
			r.disabledReason = "it goes to " + op.Servers[0] + ", which needs an upstream of its own"
		} else if match := r.Method + r.path.shape(); taken[match] != nil {
			// One route covers both operations, so the details of either one are dropped.
			taken[match].Operation, taken[match].path.approximate = &openapi.Operation{Method: op.Method, Path: op.Path}, true
			continue
		} else {
			taken[match] = r
		}
		routes = append(routes, r)
	}
	slices.SortStableFunc(routes, func(a, b *route) int { return comparePaths(a.path, b.path) })

	names, undos := uniqueNames{}, indexUndos(routes)
	for _, r := range routes {
		r.setName(names)
		r.findKey()
		r.disabledReason = cmp.Or(r.disabledReason, r.reasonNotToGuard())
		if r.disabledReason == "" && isChosen(r) {
			r.undo = undos.undoOf(r)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(routes), func(r *route) bool { return !isChosen(r) })
	return chosen, excludeDisabled(chosen, routes)
}

func (r *route) setName(taken uniqueNames) {
	parts := words(r.ID)
	if len(parts) == 0 {
		parts = words(r.Method + " " + r.path.String())
	}
	const maxLength = 80
	name := strings.Join(parts, "-")
	r.name = taken.take(name[:min(len(name), maxLength)], "-")
}

// keyName leaves out names such as X-Request-Id, which are mostly for tracing.
// A resend under a key that the upstream ignores would be a duplicate.
var keyName = regexp.MustCompile(`(?i)^(([a-z0-9]+[-_]?)*idempoten(cy|ce|t)[-_]?(key|token|id)|paypal-request-id)$`)

// isKeyName spares most names the regular expression, which is much slower.
func isKeyName(name string) bool {
	lower := strings.ToLower(name)
	return (strings.Contains(lower, "idempoten") || strings.HasPrefix(lower, "paypal")) && keyName.MatchString(name)
}

func (r *route) findKey() {
	for _, p := range r.Parameters {
		if p.In == "header" && isKeyName(p.Name) && !wire.IsNeverForwarded(p.Name) {
			r.keyIn, r.keyName = "header", p.Name
			return
		}
	}
	for name, schema := range r.RequestBody.Fields() {
		if isKeyName(name) && !schema.IsReadOnly() && (r.keyName == "" || name < r.keyName) {
			r.keyIn, r.keyName = "field", name
		}
	}
}

// reasonNotToGuard says why a POST should not be replayed, or returns "".
func (r *route) reasonNotToGuard() string {
	if r.Method != "POST" || r.keyIn != "" || r.path.approximate || slices.Contains(r.Successes, "201") {
		return ""
	}
	last, whole := r.path.last(), r.path.shape()
	action := words(last.prefix[strings.LastIndex(last.prefix, ":")+1:] + " " + last.suffix)
	// Generated ids begin with the method, which tells nothing.
	id := slices.DeleteFunc(words(r.ID), func(w string) bool { return w == "post" })
	allWords := slices.Concat(action, id, words(r.Summary))
	switch {
	case strings.HasSuffix(whole, "/graphql"):
		return "queries and mutations share this path; add a `when` that picks the mutations"
	case strings.HasSuffix(whole, "/token") && strings.Contains(whole, "oauth"):
		return "it issues a token, which a replay would hand out again"
	case slices.ContainsFunc(allWords, func(w string) bool { return slices.Contains(writeVerbs, w) }):
		return ""
	case len(action) == 1 && action[0] != "list" && slices.Contains(readVerbs, action[0]), len(id) > 1 && slices.Contains(readVerbs, id[0]):
		return "it looks like a read, and a replay would give an old response"
	default:
		return ""
	}
}
