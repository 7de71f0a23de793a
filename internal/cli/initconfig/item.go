package initconfig

import (
	"maps"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
)

// This file works out how an operation on one item names the item that another operation has made.

// itemOperation is an operation on one item of a collection.
type itemOperation struct {
	*route
	// first and item are the indexes of the first and the last segment that name the item, as in /repos/{owner}/{repo}.
	first, item int
	// rank is lower for a more likely undo.
	rank int
}

// itemOperationOf reports false unless the segment at index item is a parameter below a collection.
func itemOperationOf(r *route, item int) (itemOperation, bool) {
	c := itemOperation{route: r, first: item + 1, item: item}
	for c.first > 0 && r.path.segments[c.first-1].param != "" {
		c.first--
	}
	return c, c.first > 0 && c.first <= item && r.disabledReason == "" && !r.path.approximate
}

// collection is the segment that names the item's collection, such as "orders".
func (c itemOperation) collection() string { return c.path.segments[c.first-1].prefix }

// parent is the shape of the collection's path.
func (c itemOperation) parent() string { return c.path.head(c.first).shape() }

// address gives the operation's method and path for the item that r has made, or "". The segments before the item's
// take their values from r's path. value gives the expression for each segment of the item, or "".
func (c itemOperation) address(r *route, value func(i int) string) string {
	isBelow, complete := c.parent() == r.collectionShape(), true
	filled := c.path.fill(func(i int, _ segment) string {
		var expression string
		switch {
		case i >= c.first:
			expression = value(i)
		case isBelow:
			expression = field("request.params", r.path.segments[i].param)
		default:
			expression = r.parameterLike(c.path, i)
		}
		complete = complete && expression != ""
		return "${" + expression + "}"
	})
	if !complete {
		return ""
	}
	return c.Method + " " + filled
}

// atOwnPath gives a request with this method to the path of the route's call.
func (r *route) atOwnPath(method string) string {
	return method + " " + r.path.fill(func(_ int, s segment) string { return "${" + field("request.params", s.param) + "}" })
}

func (r *route) collectionShape() string { return strings.TrimSuffix(r.path.shape(), ".json") }

// parameterLike gives r's parameter for a segment of another path, or "". A name is not enough, since /teams/{id} and
// /users/{id} are different things. All of the path up to that segment must be the same.
func (r *route) parameterLike(other path, i int) string {
	if i >= len(r.path.segments) || r.path.head(i+1).shape() != other.head(i+1).shape() {
		return ""
	}
	return field("request.params", r.path.segments[i].param)
}

// isSameResource reports whether two responses show the same kind of thing, because they have nearly the same fields.
func isSameResource(a, b openapi.Schema) bool {
	these, those := unwrap(a.Fields()), unwrap(b.Fields())
	shared := 0
	for name := range these {
		if _, found := those[name]; found {
			shared++
		}
	}
	return shared > 0 && 10*shared >= 9*max(len(these), len(those))
}

// unwrap gives the fields of the item, if an object has nothing but the item and links.
func unwrap(fields map[string]openapi.Schema) map[string]openapi.Schema {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(fields)), func(name string) bool { return name == "links" || name == "meta" || name == "ok" })
	if len(names) == 1 {
		if inner := fields[names[0]].Fields(); len(inner) > 0 {
			return inner
		}
	}
	return fields
}

func normalizeName(name string) string { return strings.Join(words(name), "") }

var (
	idWords   = strings.Fields("id uuid sid")
	nameWords = strings.Fields("login username slug name")
)

// spellingsOf lists the scalar fields that have one of these normal names, in the order of the names.
func spellingsOf(fields map[string]openapi.Schema, wanted ...string) (found []string) {
	spellings := map[string][]string{}
	for name := range fields {
		normal := normalizeName(name)
		spellings[normal] = append(spellings[normal], name)
	}
	for _, normal := range wanted {
		for _, name := range slices.Sorted(slices.Values(spellings[normal])) {
			if fields[name].IsScalar() && !slices.Contains(found, name) {
				found = append(found, name)
			}
		}
	}
	return found
}

// isCalledAfterCollection is true of a parameter such as {repo} in /repos/{repo}, which may be an id or a name.
func (c itemOperation) isCalledAfterCollection() bool {
	param := words(c.path.segments[c.item].param)
	return strings.HasPrefix(normalizeName(c.collection()), strings.TrimSuffix(param[len(param)-1], "y"))
}

// takesName reports whether such a parameter is a name. It is if the item needs its owner too, or if it is text and the id is not.
func (c itemOperation) takesName(fields map[string]openapi.Schema) bool {
	id, hasID := fields["id"]
	isText := slices.ContainsFunc(c.Parameters, func(p openapi.Parameter) bool {
		return p.In == "path" && identifier(p.Name) == c.path.segments[c.item].param && p.Type == "string"
	})
	return c.isCalledAfterCollection() && (c.first < c.item || isText && (!hasID || id.Type() == "integer"))
}

// namesOfItem lists the normal names that a field may have if it holds the item's parameter, the likeliest first.
// It never offers an id for a number or a name, since the id would then address another item.
func (c itemOperation) namesOfItem(fields map[string]openapi.Schema) []string {
	param := words(c.path.segments[c.item].param)
	whole, kind := strings.Join(param, ""), param[len(param)-1]
	names := []string{whole, strings.TrimPrefix(whole, strings.Join(singular(c.collection()), "")), kind}
	isNamed := slices.ContainsFunc(append([]string{"number"}, nameWords...), func(name string) bool {
		_, has := fields[name]
		return has
	})
	switch {
	case kind == "index":
		return append(names, "number")
	case kind == "username":
		return append(names, "login")
	case slices.Contains(idWords, kind):
		return append(names, "id")
	case isNamed && c.takesName(fields):
		return append(names, nameWords...)
	case !isNamed && c.isCalledAfterCollection():
		return append(names, "id")
	default:
		return names
	}
}

// envelopes lists the fields of a response in which the item may be wrapped.
func envelopes(fields map[string]openapi.Schema, collection string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(name string) bool {
		n := normalizeName(name)
		return n != "data" && n != "result" && (n == "" || !strings.HasPrefix(normalizeName(collection), strings.TrimSuffix(n, "y")))
	})
}

// findID returns the expression for the field of r's response that names the item.
// sure is true if the parameter is named as this collection's id, and only one field of the response fits it.
func (c itemOperation) findID(r *route) (expression string, sure bool) {
	param := words(c.path.segments[c.item].param)
	whole, kind := strings.Join(param, ""), param[len(param)-1]
	collection := normalizeName(c.collection())
	noun := strings.TrimSuffix(strings.TrimSuffix(whole, kind), "y")
	ownID := slices.Contains(idWords, kind) && strings.Contains(collection, noun)

	fields := r.ResponseBody.Fields()
	if found := spellingsOf(fields, c.namesOfItem(fields)...); found != nil {
		sure = ownID && len(found) == 1 && strings.HasSuffix(normalizeName(found[0]), kind)
		for name := range fields { // if the item has a second number, a wrong guess would address another item
			stem, isID := strings.CutSuffix(normalizeName(name), "id")
			if name != found[0] && (isID && len(stem) > 2 && strings.Contains(collection, stem) || slices.Contains([]string{"number", "iid", "index"}, normalizeName(name))) {
				sure = false
			}
		}
		return field("response.body", found[0]), sure
	}
	for _, name := range envelopes(fields, collection) {
		inner := fields[name].Fields()
		if found := spellingsOf(inner, c.namesOfItem(inner)...); found != nil {
			return field(field("response.body", name), found[0]), false
		}
	}
	return "", false
}

// findOwner returns the expression for the field of r's response that has the segment at index i, such as {owner}, or "".
func (c itemOperation) findOwner(r *route, i int) string {
	fields, param := r.ResponseBody.Fields(), c.path.segments[i].param
	if found := spellingsOf(fields, normalizeName(param)); found != nil {
		return field("response.body", found[0])
	}
	if found := spellingsOf(fields[param].Fields(), nameWords...); found != nil {
		return field(field("response.body", param), found[0])
	}
	return ""
}

// findName returns the expression for the field of r's request with which the caller must name the item, or "".
func (c itemOperation) findName(r *route) string {
	names := []string{normalizeName(c.path.segments[c.item].param)}
	if c.takesName(unwrap(r.ResponseBody.Fields())) {
		names = append(names, nameWords...)
	}
	required := r.RequestBody.Required()
	for _, name := range spellingsOf(r.RequestBody.Fields(), names...) {
		if slices.Contains(required, name) {
			return field("request.body", name)
		}
	}
	return ""
}
