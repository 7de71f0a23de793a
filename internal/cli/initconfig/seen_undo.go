package initconfig

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// seenUndo proposes as an undo what the program itself did to reverse one of the route's calls, or gives nil.
func (l *learner) seenUndo(r *seenRoute, routes []*seenRoute, base int) *proposal {
	if r.Method == http.MethodDelete || r.when != nil || cancelRank(r.path.last().prefix+r.path.last().suffix) > 0 {
		return nil
	}
	const maxPairs = 32 // of each two routes, which may have thousands of calls
	for _, reversal := range routes {
		for _, made := range r.calls[:min(len(r.calls), maxPairs)] {
			for _, reversed := range reversal.calls[:min(len(reversal.calls), maxPairs)] {
				if !wire.IsSuccess(made.status()) || !wire.IsSuccess(reversed.status()) || reversed.order < made.order || reversed.Request.Query() != "" {
					continue
				}
				if u := l.undoLike(r, made, reversal, reversed.path[base:], base); u != nil {
					if reversed.sent != nil || len(reversed.Request.Body) > 0 {
						u.warning = "the program reversed such a call in this way, and sent a body, which this undo lacks"
					}
					return u
				}
			}
		}
	}
	return nil
}

// undoLike gives nil unless a call of reversal, at these segments, was for the item that made has made.
func (l *learner) undoLike(r *seenRoute, made *observation, reversal *seenRoute, texts wire.Path, base int) *proposal {
	last, item := reversal.path.last(), len(reversal.path.segments)-1
	if reversal.Method != http.MethodDelete || last.param == "" {
		if cancelRank(last.prefix+last.suffix) == 0 {
			return nil
		} else if last.param == "" {
			item--
		}
	}
	own := made.path[base:]
	if slices.Equal(own, texts) && reversal.Method == http.MethodDelete && r.path.last().param != "" {
		if made.status() == http.StatusCreated {
			return &proposal{request: r.atOwnPath("DELETE"), warning: seenWarning, settings: []string{"skip: response.status != 201"}}
		} else if r.Method == http.MethodPut && len(made.Request.Body) == 0 {
			return &proposal{request: r.atOwnPath("DELETE"), warning: wasThereWarning}
		}
	}
	c, ok := itemOperationOf(reversal.route, item)
	if !ok || !r.addsToCollection() || c.collection() != strings.TrimSuffix(r.path.last().prefix, ".json") || reversal.path.last().rest {
		return nil
	}
	for i, s := range c.path.segments[:c.first] { // a small id is often also that of something else
		if s.param == "" && !slices.Contains(own, texts[i]) && i < c.first-1 || s.param != "" && (i >= len(own) || own[i] != texts[i]) {
			return nil
		}
	}
	request := c.address(r.route, func(i int) string {
		s := c.path.segments[i]
		return l.fieldWith(made, strings.TrimSuffix(texts[i], wire.Unescape(s.suffix)), c.collection(), i < c.item)
	})
	if request == "" {
		return nil
	}
	return &proposal{request: request, warning: seenWarning}
}

const seenWarning = "the program reversed such a call in this way; check that the undo removes only what the call made"

// fieldWith gives the expression for the one field of a call's response, or else of its request, that names an item
// by this value. It gives "" if the call cannot show which field that is, as when an item's id and its number are both 1.
func (l *learner) fieldWith(c *observation, value, collection string, isOwner bool) string {
	noun := strings.Join(singular(collection), "")
	for _, body := range []struct {
		name  string
		value any
	}{{"response.body", c.got}, {"request.body", c.sent}} {
		var found []string
		visitTexts(body.value, 2, func(names []string, text string) {
			name := strings.TrimPrefix(normalizeName(names[len(names)-1]), noun)
			isOfItem := len(names) == 1 || slices.Contains([]string{"data", "result", noun}, normalizeName(names[0]))
			if isOwner {
				isOfItem = normalizeName(names[0]) == "owner"
			}
			isName := slices.Contains(namingFields, name) || isOwner && name == "owner"
			if text != value || !isOfItem || !isName || slices.ContainsFunc(names, l.secrets.hasSecret) {
				return
			}
			expression := body.name
			for _, name := range names {
				expression = field(expression, name)
			}
			found = append(found, expression)
		})
		if len(found) > 1 && strings.Trim(value, "0123456789") == "" {
			return ""
		} else if found != nil {
			return found[0]
		}
	}
	return ""
}

// namingFields may follow the item's own noun, as in order_id. The empty name is that noun by itself.
var namingFields = slices.Concat(idWords, nameWords, []string{"", "number", "iid", "key", "code", "ref", "reference"})
