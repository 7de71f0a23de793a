package initconfig

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
)

// undo is a proposed undo, and what to check before accepting it. It is always written as a comment:
// no description can prove that a request takes back only what the call did.
type undo struct{ request, doubt string }

// reversal is an operation that could take back the making of one item.
type reversal struct {
	*route
	// item is the index of the segment that names the item, and rank is lower for a likelier undo.
	item, rank int
}

// reversals are listed under the name of their collection, such as "orders".
type reversals map[string][]reversal

var cancelVerbs = strings.Fields("cancel cancellation void release revoke reverse reversal refund refunds")

func indexReversals(routes []*route) reversals {
	index := reversals{}
	for _, r := range routes {
		last, n := r.path.last(), len(r.path.segments)
		c := reversal{route: r, item: n - 1}
		if r.Method != "DELETE" || last.param == "" {
			if last.param == "" {
				c.item--
			}
			c.rank = 1 + slices.Index(cancelVerbs, strings.Join(words(last.prefix+last.suffix), " "))
			if c.rank == 0 {
				continue
			}
		}
		if c.item > 0 && r.path.segments[c.item].param != "" && r.off == "" && !r.path.loose {
			collection := r.path.segments[c.item-1].prefix
			index[collection] = append(index[collection], c)
		}
	}
	return index
}

// undoOf proposes the likeliest undo of a POST to a collection, or nil.
func (index reversals) undoOf(r *route) (best *undo) {
	last := r.path.last()
	if r.Method != "POST" || r.path.loose || last.param != "" || last.prefix == "" {
		return nil
	}
	var bestRank int
	for _, c := range index[strings.TrimSuffix(last.prefix, ".json")] {
		rank := c.rank
		if !c.liesBelow(r) {
			rank += 100
		}
		if u := c.undo(r); u != nil && (best == nil || rank < bestRank) {
			best, bestRank = u, rank
		}
	}
	return best
}

func (c reversal) liesBelow(r *route) bool {
	return c.path.head(c.item).shape() == strings.TrimSuffix(r.path.shape(), ".json")
}

var mayExist = regexp.MustCompile(`(?i)upsert|or ?(update|replace|get|return|create)|exist|already|attach|\blink|assign|associat`)

// undo gives nil if the request cannot be built from r's call and its answer.
func (c reversal) undo(r *route) *undo {
	id, sure := c.findID(r)
	if id == "" {
		return nil
	}
	u := &undo{}
	switch {
	case c.rank > 0:
		u.doubt = "only you can say whether this takes the call back, and what it costs"
	case !c.liesBelow(r):
		u.doubt = "it is on another path, and may delete something else"
	case !sure:
		u.doubt = "the path may want another value than " + id
	case !slices.Equal(r.Successes, []string{"201"}):
		u.doubt = "the call may answer without 201, so the item may have been there before"
	case c.namedByCaller(r, id) || mayExist.MatchString(strings.Join(words(r.ID), " ")+" "+r.Summary+" "+r.Description):
		u.doubt = "the call may give an item that was there before"
	case c.NeedsBody || slices.ContainsFunc(c.Parameters, c.isUnmet(r)):
		u.doubt = "it needs a body, a query or a header as well"
	default:
		u.doubt = "it deletes what the call made, with all that was added to that since"
	}
	complete := true
	u.request = c.Method + " " + c.path.fill(func(i int, s segment) string {
		switch {
		case i == c.item:
			return "${" + id + "}"
		case c.liesBelow(r):
			s = r.path.segments[i]
		case !r.path.has(s.param):
			complete = false
		}
		return "${" + field("request.params", s.param) + "}"
	})
	if !complete {
		return nil
	}
	return u
}

// isUnmet tells a parameter that the undo would lack. It does get a key.
func (c reversal) isUnmet(r *route) func(openapi.Parameter) bool {
	return func(p openapi.Parameter) bool {
		sent := p.In == "header" && (strings.EqualFold(p.Name, "Authorization") || r.keyIn == "header" && strings.EqualFold(p.Name, r.keyName))
		return p.Required && p.In != "path" && !sent
	}
}

func squash(name string) string { return strings.Join(words(name), "") }

// namedByCaller reports whether the request can say which item it means, as an upsert's does.
func (c reversal) namedByCaller(r *route, id string) bool {
	names := []string{"id", squash(c.path.segments[c.item].param), squash(id[strings.LastIndexAny(id, ".[")+1:])}
	for name, schema := range r.Takes.Fields() {
		if slices.Contains(names, squash(name)) && !schema.IsReadOnly() {
			return true
		}
	}
	return slices.ContainsFunc(r.Parameters, func(p openapi.Parameter) bool { return p.In != "path" && slices.Contains(names, squash(p.Name)) })
}

var idWords = strings.Fields("id uuid sid")

// synonym gives another name that an answer may have for a parameter, or the same. An id is no
// stand-in for a number or a name: as one, it would address another item.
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

// findID gives the expression for the field of r's answer that names the item. It is sure if the
// parameter says that it is this collection's id, and the answer has one field that it can mean.
func (c reversal) findID(r *route) (expression string, sure bool) {
	param := words(c.path.segments[c.item].param)
	whole, kind := strings.Join(param, ""), param[len(param)-1]
	collection := squash(c.path.segments[c.item-1].prefix)
	noun := strings.TrimSuffix(strings.TrimSuffix(whole, kind), "y")
	ownID := slices.Contains(idWords, kind) && strings.Contains(collection, noun)

	search := func(fields map[string]openapi.Schema) (found []string) {
		for _, wanted := range slices.Compact([]string{whole, kind, synonym(kind, collection, fields)}) {
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				if squash(name) == wanted && fields[name].IsScalar() {
					found = append(found, name)
				}
			}
		}
		return found
	}
	fields := r.Gives.Fields()
	if found := search(fields); found != nil {
		sure = ownID && len(found) == 1 && strings.HasSuffix(squash(found[0]), kind)
		for name := range fields { // beside a second number for the item, a wrong guess would hit another item
			stem, isID := strings.CutSuffix(squash(name), "id")
			if name != found[0] && (isID && len(stem) > 2 && strings.Contains(collection, stem) || slices.Contains([]string{"number", "iid", "index"}, squash(name))) {
				sure = false
			}
		}
		return field("response.body", found[0]), sure
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) { // an envelope
		if n := squash(name); n == "data" || n == "result" || n != "" && strings.HasPrefix(collection, strings.TrimSuffix(n, "y")) {
			if found := search(fields[name].Fields()); found != nil {
				return field(field("response.body", name), found[0]), false
			}
		}
	}
	return "", false
}
