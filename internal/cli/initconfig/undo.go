package initconfig

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// itemIndex has a description's operations on single items.
type itemIndex struct {
	undos, reads candidates
	// byMatch has every operation, by its method and the shape of its path.
	byMatch map[string]*route
}

// candidates lists operations, the likeliest first. byPath goes by the shape of the collection's path, and byName by
// its last segment, such as "orders".
type candidates struct{ byPath, byName map[string][]itemOperation }

// maxCandidates bounds the candidates that are tried from each list, since a description can have many collections of one name.
const maxCandidates = 16

func candidatesOf(all []itemOperation) candidates {
	lists := candidates{byPath: map[string][]itemOperation{}, byName: map[string][]itemOperation{}}
	add := func(lists map[string][]itemOperation, key string, c itemOperation) {
		if len(lists[key]) < maxCandidates {
			lists[key] = append(lists[key], c)
		}
	}
	slices.SortStableFunc(all, func(a, b itemOperation) int { return cmp.Or(a.rank-b.rank, (a.item-a.first)-(b.item-b.first)) })
	for _, c := range all {
		add(lists.byPath, c.parent(), c)
		add(lists.byName, c.collection(), c)
	}
	return lists
}

// of lists the candidates for an item of the collection at r's path.
func (lists candidates) of(r *route) []itemOperation {
	return slices.Concat(lists.byPath[r.collectionShape()], lists.byName[strings.TrimSuffix(r.path.last().prefix, ".json")])
}

// cancelVerbs has a reversal first, since that works whether or not a payment has been captured. "releases" are something else.
var cancelVerbs = strings.Fields("reversal reversals cancel cancels cancellation cancellations void release revoke reverse refund refunds")

// cancelRank is zero unless a segment names the reversal of something.
func cancelRank(text string) int {
	return 1 + slices.Index(cancelVerbs, strings.Join(words(text), " "))
}

func indexItems(routes []*route, reads []*openapi.Operation) itemIndex {
	var undos, itemReads []itemOperation
	index := itemIndex{byMatch: map[string]*route{}}
	for _, r := range routes {
		if r.disabledReason == "" && !r.path.approximate {
			index.byMatch[r.Method+r.path.shape()] = r
		}
		last, item, rank := r.path.last(), len(r.path.segments)-1, 0
		if r.Method != "DELETE" || last.param == "" {
			if last.param == "" {
				item--
			}
			rank = cancelRank(last.prefix + last.suffix)
			if rank == 0 || r.Method == "DELETE" && isPlural(last.prefix) {
				continue
			}
		}
		if c, ok := itemOperationOf(r, item); ok {
			c.rank = rank
			undos = append(undos, c)
		}
	}
	for _, op := range reads {
		r := &route{Operation: op, path: parsePath(op.Path)}
		index.byMatch[r.Method+r.path.shape()] = r
		if c, ok := itemOperationOf(r, len(r.path.segments)-1); ok {
			itemReads = append(itemReads, c)
		}
	}
	index.undos, index.reads = candidatesOf(undos), candidatesOf(itemReads)
	return index
}

// addsToCollection is true of a write whose path may be that of a collection.
func (r *route) addsToCollection() bool {
	return (r.Method == "POST" || r.createsByPUT) && r.path.last().param == "" && r.path.last().prefix != ""
}

// createsAtOwnPath is true of a POST that names what it makes by its path.
func (r *route) createsAtOwnPath() bool {
	return r.Method == "POST" && r.path.last().param != "" && r.saysItCreates() && slices.Equal(r.Successes, []string{"201"})
}

// undoOf proposes the likeliest undo of a write that makes something, or nil.
func (index itemIndex) undoOf(r *route) *proposal {
	if r.disabledReason != "" || r.path.approximate {
		return nil
	} else if !r.addsToCollection() {
		return index.undoAtOwnPath(r)
	}
	for _, c := range index.undos.of(r) {
		isBelow := c.parent() == r.collectionShape()
		if !isBelow && !index.isOnItemOf(c, r) {
			continue
		}
		if u := c.undo(r, isBelow); u != nil {
			return u
		}
	}
	return nil
}

// isOnItemOf reports whether the description shows that an operation on another path is for what r makes.
// Two collections with one name often hold different things, whose ids may be equal. So r's items must have no path of
// their own, the other path must be a shorter way to r's collection, and both must show the same fields.
func (index itemIndex) isOnItemOf(c itemOperation, r *route) bool {
	isElsewhere := func(s segment) bool {
		return s.param == "" && !slices.ContainsFunc(r.path.segments, func(own segment) bool { return strings.TrimSuffix(own.prefix, ".json") == s.prefix })
	}
	if index.byMatch["GET"+r.collectionShape()+"/{}"] != nil || slices.ContainsFunc(c.path.segments[:c.first], isElsewhere) {
		return false
	}
	shape := c.path.head(c.item + 1).shape()
	shown := cmp.Or(index.byMatch["GET"+shape], index.byMatch["PATCH"+shape], index.byMatch["PUT"+shape])
	if shown == nil { // the item's own collection may be the only operation that shows one
		shown = index.byMatch["POST"+c.parent()]
	}
	return shown != nil && isSameResource(shown.ResponseBody, r.ResponseBody)
}

// undoAtOwnPath proposes a DELETE of the path that a call has made, as for a file or a membership.
func (index itemIndex) undoAtOwnPath(r *route) *proposal {
	deletion := index.byMatch["DELETE"+r.path.shape()]
	if deletion == nil {
		return nil
	}
	u := &proposal{request: r.atOwnPath("DELETE"), warning: deletesItemWarning}
	switch {
	case r.createsAtOwnPath():
	case r.Method == "PUT" && slices.Contains(r.Successes, "201") && len(r.Successes) > 1 && !strings.HasPrefix(strings.ToLower(r.Summary), "update "):
		u.warning = "this undo deletes what the call made, and is skipped unless the call was answered 201"
		if !u.addBody(deletion, r, "response.status != 201") {
			u.warning = needsMoreWarning
		}
		return u
	case r.Method == "PUT" && !r.TakesBody && r.path.last().param != "":
		u.warning = wasThereWarning
	default:
		return nil
	}
	if !u.addBody(deletion, r) {
		u.warning = needsMoreWarning
	}
	return u
}

const (
	deletesItemWarning = "this undo deletes the item that the call made, with everything added to it since"
	wasThereWarning    = "the call also succeeds if this was there before, and the undo would then remove it"
	needsMoreWarning   = "this undo needs more in its body, its query or its headers"
)

var mayExist = regexp.MustCompile(`(?i)upsert|or ?(update|replace|get|return|create)|exist|already|attach|\blink|assign|associat`)

// undo returns nil if r has no field that names the item. isBelow is true if the item's path lies under r's.
func (c itemOperation) undo(r *route, isBelow bool) *proposal {
	id, sure := c.findID(r)
	if id == "" && c.first == c.item {
		id = c.findName(r)
	}
	u := &proposal{request: c.address(r, func(i int) string {
		if i < c.item {
			return c.findOwner(r, i)
		}
		return id
	})}
	if u.request == "" {
		return nil
	}
	switch isComplete := u.addBody(c.route, r); {
	case c.rank > 0:
		u.warning = "check that this request reverses the call, and what it costs"
	case !isBelow:
		u.warning = "this undo is on another path; check that it deletes what the call made"
	case !sure:
		u.warning = "the path may need a value other than " + id
	case !slices.Equal(r.Successes, []string{"201"}):
		u.warning = "the call may succeed without a 201, so this undo may delete an item that existed before"
	case c.namedByCaller(r, id) || mayExist.MatchString(strings.Join(words(r.ID), " ")+" "+r.Summary+" "+r.Description):
		u.warning = "the call may return an item that existed before, which this undo would delete"
	case !isComplete:
		u.warning = needsMoreWarning
	default:
		u.warning = deletesItemWarning
	}
	return u
}

// addBody gives an undo the fields that its operation requires, from the response or the request of r's call.
// It reports whether the undo then has all that it needs. The undo is skipped if one of the conditions is true.
func (u *proposal) addBody(operation, r *route, skipIf ...string) (isComplete bool) {
	var body []string
	required, sent := operation.RequestBody.Required(), r.RequestBody.Fields()
	for _, name := range required {
		if source := r.sourceOf(name, sent); source != "" {
			body = append(body, "  "+scalar(name)+": "+scalar("${"+source+"}"))
		}
	}
	isComplete = len(body) == len(required) && (body != nil || !operation.NeedsBody) && !slices.ContainsFunc(operation.Parameters, isMissingFrom(r))
	// Without the call's branch, an undo would delete another file.
	if _, takesBranch := operation.RequestBody.Fields()["branch"]; takesBranch && !slices.Contains(required, "branch") {
		for _, name := range slices.Sorted(maps.Keys(sent)) {
			if name == "branch" {
				body = append(body, `  branch: ${request.body.?branch.orValue("")}`)
			} else if slices.Contains(words(name), "branch") && plainName.MatchString(name) {
				skipIf = append(skipIf, "has(request.body."+name+")")
			}
		}
	}
	if body != nil {
		u.settings = append([]string{"body:"}, body...)
	}
	if skipIf != nil {
		u.settings = append(u.settings, "skip: "+scalar(strings.Join(skipIf, " || ")))
	}
	return isComplete
}

// sourceOf gives the expression for a field of the item that r has made, or else of r's request, or "".
func (r *route) sourceOf(name string, sent map[string]openapi.Schema) string {
	fields, collection := r.ResponseBody.Fields(), ""
	for _, s := range r.path.segments {
		if s.param == "" {
			collection = s.prefix
		}
	}
	for _, envelope := range envelopes(fields, collection) {
		if fields[envelope].Fields()[name].IsScalar() {
			return field(field("response.body", envelope), name)
		}
	}
	// A response's `message` or `reason` is seldom what a request's field of that name means.
	if _, isSent := sent[name]; isSent {
		return field("request.body", name)
	} else if fields[name].IsScalar() {
		return field("response.body", name)
	}
	return ""
}

// isMissingFrom returns a test for required parameters that an undo of r would not send.
// An undo does send the idempotency key, and the call's credentials, account and context.
func isMissingFrom(r *route) func(openapi.Parameter) bool {
	return func(p openapi.Parameter) bool {
		if !p.Required || p.In != "header" {
			return p.Required && p.In != "path"
		}
		kinds := new(headers.Rules).Classify(wire.Header{{Name: p.Name, Value: "value"}})
		isOfCall := slices.ContainsFunc(r.Parameters, func(own openapi.Parameter) bool { return own.In == "header" && wire.SameName(own.Name, p.Name) })
		return len(kinds.Secrets) == 0 && (len(kinds.Carried) == 0 || !isOfCall) && (r.keyIn != "header" || !wire.SameName(p.Name, r.keyName))
	}
}

// namedByCaller reports whether the request can say which item it means, as an upsert's does.
func (c itemOperation) namedByCaller(r *route, id string) bool {
	names := []string{"id", normalizeName(c.path.segments[c.item].param), normalizeName(id[strings.LastIndexAny(id, ".[")+1:])}
	for name, schema := range r.RequestBody.Fields() {
		if slices.Contains(names, normalizeName(name)) && !schema.IsReadOnly() {
			return true
		}
	}
	return slices.ContainsFunc(r.Parameters, func(p openapi.Parameter) bool { return p.In != "path" && slices.Contains(names, normalizeName(p.Name)) })
}
