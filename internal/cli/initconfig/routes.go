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
	// match is set, in place of the path, for a call that has a name, as in "mutation placeOrder".
	match string

	name string
	// disabledReason, if set, says why the route is commented out.
	disabledReason string
	// changesProfile is true if the route only adds to the profile's route of its name.
	changesProfile bool
	when           []string
	// keyIn is "header" or "field" if the upstream takes an idempotency key. keyName names that header or field.
	keyIn, keyName string
	// hasRandomKeys is true if the program's client makes up a key for each call.
	hasRandomKeys bool
	// isKeyGuessed is true if only the client has shown that.
	isKeyGuessed bool
	// createsByPUT is true of a PUT that is not safe to repeat.
	createsByPUT bool
	// successField names the field of a response that is false if the call has failed.
	successField string
	// reviews are sentences about what the draft cannot settle.
	reviews []string
	undo    *proposal
	lookup  *proposal
}

// proposal is an undo or a lookup, with a warning to check before accepting it. It is always written as a comment,
// because no description can prove that a request reverses or finds only what the call did.
type proposal struct {
	warning, request string
	// settings are its further lines of YAML.
	settings []string
}

// propose returns a route for each write, in matching order. server is the description's URL for the upstream.
func propose(writes, reads []*openapi.Operation, server string) []*route {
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
	parents := parentsOf(slices.Concat(writes, reads))
	for _, r := range routes {
		r.path.isLeaf = !parents[r.path.shape()]
		if r.path.endsInPathParameter() {
			r.path.extendToRest()
		}
		r.findKey()
		r.disabledReason = cmp.Or(r.disabledReason, r.reasonNotToGuard())
		r.createsByPUT = r.isCreateByPUT(taken["DELETE"+r.path.shape()] != nil)
		r.findSuccessField()
	}
	sortRoutes(routes)
	return routes
}

func sortRoutes(routes []*route) {
	slices.SortStableFunc(routes, func(a, b *route) int { return comparePaths(a.path, b.path) })
}

// parentsOf has the shape of each path that lies above one of the operations.
func parentsOf(operations []*openapi.Operation) map[string]bool {
	const maxDepth = 16
	parents := map[string]bool{}
	for _, op := range operations {
		p := parsePath(op.Path)
		for n := range min(len(p.segments), maxDepth) {
			parents[p.head(n).shape()] = true
		}
	}
	return parents
}

// describingWords are those of the operation's id and summary. Generated ids begin with the method, which tells nothing.
func (r *route) describingWords() []string {
	return slices.DeleteFunc(words(r.ID+" "+r.Summary), func(word string) bool { return strings.EqualFold(word, r.Method) })
}

// saysItCreates is false of an operation that may also change something that exists.
func (r *route) saysItCreates() bool {
	all := r.describingWords()
	return hasAny(all, []string{"create", "creates"}) && !hasAny(all, []string{"update", "updates", "replace", "replaces", "set", "sets", "upsert", "edit"})
}

// isCreateByPUT is true of a PUT that adds an item to a collection. A PUT that can be deleted at its own path sets one thing.
func (r *route) isCreateByPUT(hasDelete bool) bool {
	last := r.path.last()
	if r.Method != "PUT" || last.param != "" || hasDelete && !isPlural(last.prefix) {
		return false
	}
	return r.saysItCreates() || isPlural(last.prefix) && slices.Equal(r.Successes, []string{"201"})
}

var successFields = []string{"ok", "success"}

func (r *route) findSuccessField() {
	fields := r.ResponseBody.Fields()
	if i := slices.IndexFunc(successFields, func(name string) bool { return fields[name].Type() == "boolean" }); i >= 0 {
		r.successField = successFields[i]
	}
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

const likeAReadReason = "it looks like a read, and a replay would give an old response"

// reasonNotToGuard says why a POST should not be replayed, or returns "".
func (r *route) reasonNotToGuard() string {
	if r.Method != "POST" || r.path.approximate || slices.Contains(r.Successes, "201") {
		return ""
	}
	last, whole := r.path.last(), r.path.shape()
	action := words(last.prefix[strings.LastIndex(last.prefix, ":")+1:] + " " + last.suffix)
	id := slices.DeleteFunc(words(r.ID), func(w string) bool { return w == "post" })
	saysWrite := hasAny(slices.Concat(action, r.describingWords()), writeVerbs)
	switch {
	case !saysWrite && r.summarySaysRead(action):
		return likeAReadReason
	case r.keyIn != "": // some descriptions give every POST a key, so a key does not outweigh the summary
		return ""
	case strings.HasSuffix(whole, "/graphql"):
		return "queries and mutations share this path; add a `when` that picks the mutations"
	case strings.HasSuffix(whole, "/token") && strings.Contains(whole, "oauth"):
		return "it issues a token, which a replay would hand out again"
	case saysWrite:
		return ""
	case len(action) == 1 && action[0] != "list" && slices.Contains(readVerbs, action[0]), len(id) > 1 && slices.Contains(readVerbs, id[0]):
		return likeAReadReason
	default:
		return ""
	}
}

// summarySaysRead is true of "Get the balance". It is false of "Get a refund" or "Get a loan" at /loans, which ask for something new.
func (r *route) summarySaysRead(action []string) bool {
	summary := words(r.Summary)
	if len(summary) < 2 || !slices.Contains([]string{"get", "retrieve", "search"}, strings.TrimSuffix(summary[0], "s")) || hasAny(slices.Concat(action, summary), otherActions) {
		return false
	}
	asksForOne := summary[1] == "a" || summary[1] == "an"
	return !asksForOne || slices.Contains(summary, "list")
}
