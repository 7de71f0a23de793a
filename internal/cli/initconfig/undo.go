package initconfig

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
)

// undo is a proposed undo, with a warning to check before accepting it. It is always written as a comment,
// because no description can prove that a request reverses only what the call did.
type undo struct{ request, warning string }

// undoCandidate is an operation that could reverse the creation of one item.
type undoCandidate struct {
	*route
	// item is the index of the path segment that names the item. rank is lower for a more likely undo.
	item, rank int
	// parent is the shape of the path above the item.
	parent string
}

// undoIndex lists the candidates, the likeliest first.
type undoIndex struct {
	// byPath goes by the shape of the collection's path, and byName by its last segment, such as "orders".
	byPath, byName map[string][]undoCandidate
}

// maxCandidates bounds the candidates that are tried from each list, since a description can have many collections of one name.
const maxCandidates = 16

var cancelVerbs = strings.Fields("cancel cancellation void release revoke reverse reversal refund refunds")

func indexUndos(routes []*route) undoIndex {
	index := undoIndex{byPath: map[string][]undoCandidate{}, byName: map[string][]undoCandidate{}}
	var candidates []undoCandidate
	for _, r := range routes {
		last, n := r.path.last(), len(r.path.segments)
		c := undoCandidate{route: r, item: n - 1}
		if r.Method != "DELETE" || last.param == "" {
			if last.param == "" {
				c.item--
			}
			c.rank = 1 + slices.Index(cancelVerbs, strings.Join(words(last.prefix+last.suffix), " "))
			if c.rank == 0 {
				continue
			}
		}
		if c.item > 0 && r.path.segments[c.item].param != "" && r.disabledReason == "" && !r.path.approximate {
			c.parent = r.path.head(c.item).shape()
			candidates = append(candidates, c)
		}
	}
	slices.SortStableFunc(candidates, func(a, b undoCandidate) int { return a.rank - b.rank })
	add := func(lists map[string][]undoCandidate, key string, c undoCandidate) {
		if len(lists[key]) < maxCandidates {
			lists[key] = append(lists[key], c)
		}
	}
	for _, c := range candidates {
		add(index.byPath, c.parent, c)
		add(index.byName, c.path.segments[c.item-1].prefix, c)
	}
	return index
}

// undoOf proposes the likeliest undo of a POST to a collection, or nil.
func (index undoIndex) undoOf(r *route) *undo {
	last := r.path.last()
	if r.Method != "POST" || r.path.approximate || last.param != "" || last.prefix == "" {
		return nil
	}
	own, params := strings.TrimSuffix(r.path.shape(), ".json"), r.path.params()
	for _, c := range slices.Concat(index.byPath[own], index.byName[strings.TrimSuffix(last.prefix, ".json")]) {
		if c.parent != own && !c.hasOnly(params) {
			continue
		}
		if u := c.undo(r, c.parent == own); u != nil {
			return u
		}
	}
	return nil
}

// hasOnly reports whether all parameters of the path but the item's are among these.
func (c undoCandidate) hasOnly(params map[string]bool) bool {
	for i, s := range c.path.segments {
		if i != c.item && s.param != "" && !params[s.param] {
			return false
		}
	}
	return true
}

var mayExist = regexp.MustCompile(`(?i)upsert|or ?(update|replace|get|return|create)|exist|already|attach|\blink|assign|associat`)

// undo returns nil if r's response has no field that names the item. isBelow is true if the item's path lies under r's.
func (c undoCandidate) undo(r *route, isBelow bool) *undo {
	id, sure := c.findID(r)
	if id == "" {
		return nil
	}
	u := &undo{}
	switch {
	case c.rank > 0:
		u.warning = "check that this request reverses the call, and what it costs"
	case !isBelow:
		u.warning = "this undo is on another path, and may delete something else"
	case !sure:
		u.warning = "the path may need a value other than " + id
	case !slices.Equal(r.Successes, []string{"201"}):
		u.warning = "the call may succeed without a 201, so this undo may delete an item that existed before"
	case c.namedByCaller(r, id) || mayExist.MatchString(strings.Join(words(r.ID), " ")+" "+r.Summary+" "+r.Description):
		u.warning = "the call may return an item that existed before, which this undo would delete"
	case c.NeedsBody || slices.ContainsFunc(c.Parameters, c.isMissing(r)):
		u.warning = "this undo needs a body, a query or a header as well"
	default:
		u.warning = "this undo deletes the item that the call made, with everything added to it since"
	}
	u.request = c.Method + " " + c.path.fill(func(i int, s segment) string {
		switch {
		case i == c.item:
			return "${" + id + "}"
		case isBelow:
			s = r.path.segments[i]
		}
		return "${" + field("request.params", s.param) + "}"
	})
	return u
}

// isMissing returns a test for required parameters that the undo would not send. An undo does send the idempotency key.
func (c undoCandidate) isMissing(r *route) func(openapi.Parameter) bool {
	return func(p openapi.Parameter) bool {
		sent := p.In == "header" && (strings.EqualFold(p.Name, "Authorization") || r.keyIn == "header" && strings.EqualFold(p.Name, r.keyName))
		return p.Required && p.In != "path" && !sent
	}
}

func normalizeName(name string) string { return strings.Join(words(name), "") }

// namedByCaller reports whether the request can say which item it means, as an upsert's does.
func (c undoCandidate) namedByCaller(r *route, id string) bool {
	names := []string{"id", normalizeName(c.path.segments[c.item].param), normalizeName(id[strings.LastIndexAny(id, ".[")+1:])}
	for name, schema := range r.RequestBody.Fields() {
		if slices.Contains(names, normalizeName(name)) && !schema.IsReadOnly() {
			return true
		}
	}
	return slices.ContainsFunc(r.Parameters, func(p openapi.Parameter) bool { return p.In != "path" && slices.Contains(names, normalizeName(p.Name)) })
}

var idWords = strings.Fields("id uuid sid")

// synonym returns another name that a response may use for a parameter, or the same name.
// It never offers an id for a number or a name, since the id would then address another item.
func synonym(kind, collection string, fields map[string]openapi.Schema) string {
	named := slices.ContainsFunc([]string{"name", "slug", "login", "username", "number"}, func(name string) bool {
		_, has := fields[name]
		return has
	})
	switch {
	case kind == "index":
		return "number"
	case slices.Contains(idWords, kind), !named && strings.HasPrefix(collection, strings.TrimSuffix(kind, "y")):
		return "id"
	default:
		return kind
	}
}

// findID returns the expression for the field of r's response that names the item.
// sure is true if the parameter is named as this collection's id, and only one field of the response fits it.
func (c undoCandidate) findID(r *route) (expression string, sure bool) {
	param := words(c.path.segments[c.item].param)
	whole, kind := strings.Join(param, ""), param[len(param)-1]
	collection := normalizeName(c.path.segments[c.item-1].prefix)
	noun := strings.TrimSuffix(strings.TrimSuffix(whole, kind), "y")
	ownID := slices.Contains(idWords, kind) && strings.Contains(collection, noun)

	search := func(fields map[string]openapi.Schema) (found []string) {
		spellings := map[string][]string{}
		for name := range fields {
			normal := normalizeName(name)
			spellings[normal] = append(spellings[normal], name)
		}
		for _, wanted := range slices.Compact([]string{whole, kind, synonym(kind, collection, fields)}) {
			for _, name := range slices.Sorted(slices.Values(spellings[wanted])) {
				if fields[name].IsScalar() {
					found = append(found, name)
				}
			}
		}
		return found
	}
	fields := r.ResponseBody.Fields()
	if found := search(fields); found != nil {
		sure = ownID && len(found) == 1 && strings.HasSuffix(normalizeName(found[0]), kind)
		for name := range fields { // if the item has a second number, a wrong guess would address another item
			stem, isID := strings.CutSuffix(normalizeName(name), "id")
			if name != found[0] && (isID && len(stem) > 2 && strings.Contains(collection, stem) || slices.Contains([]string{"number", "iid", "index"}, normalizeName(name))) {
				sure = false
			}
		}
		return field("response.body", found[0]), sure
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) { // the item may be wrapped in an envelope object
		if n := normalizeName(name); n == "data" || n == "result" || n != "" && strings.HasPrefix(collection, strings.TrimSuffix(n, "y")) {
			if found := search(fields[name].Fields()); found != nil {
				return field(field("response.body", name), found[0]), false
			}
		}
	}
	return "", false
}
