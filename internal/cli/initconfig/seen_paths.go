package initconfig

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file guesses which segments of a path are parameters. In doubt it says so, because a route that is too narrow
// leaves a later call unguarded. A route that is too wide only guards more.

// introduced has each name or id that a request or a response has had.
type introduced map[string]bool

var namingWords = strings.Fields("id uuid sid name username login slug key handle alias owner org organization repo repository user team project " +
	"channel topic queue bucket branch tag sku code ref reference path filepath filename")

func introducedBy(calls []*observation) introduced {
	values := introduced{}
	add := func(names []string, text string) {
		if all := words(names[len(names)-1]); len(all) > 0 && slices.Contains(namingWords, all[len(all)-1]) {
			values[text] = true
		}
	}
	for _, c := range calls {
		for _, value := range []any{c.sent, formValue(c.Request.Query()), c.got} {
			visitTexts(value, 4, add)
		}
	}
	return values
}

var (
	version = regexp.MustCompile(`^[vV]\d{1,2}([._]\d{1,2})*((alpha|beta|p)\d*)*$`)
	// bareVersion is a version only at the start of a path, as in /2010-04-01 and /rest/api/3.
	bareVersion   = regexp.MustCompile(`^(\d\.\d|20\d\d-\d\d(-\d\d)?)$`)
	wordWithDigit = regexp.MustCompile(`^(oauth[12]|s3|ec2|2fa|3ds|k8s|ipv[46]|base64|p2p|b2b|route53)$`)
	plainWords    = regexp.MustCompile(`^[$_]?[A-Za-z][A-Za-z._-]*$`)
	fileName      = regexp.MustCompile(`(?i)\.(md|txt|rst|html?|css|[jt]sx?|py|go|rs|rb|java|c|h|sh|sql|csv|tsv|ya?ml|toml|ini|conf|log|pdf|docx?|xlsx?|pptx?|png|jpe?g|gif|svg|webp|mp[34]|wav|zip|gz|tar|bin|parquet|com|org|net|io)$`)
	formatSuffix  = regexp.MustCompile(`(\.json|\.xml|:[a-z][A-Za-z]{2,24})$`)
)

// isVersionAt is false of the name of an item, as in /releases/v1.2.
func isVersionAt(texts wire.Path, i int) bool {
	before := ""
	if i > 0 {
		before = texts[i-1]
	}
	switch text := texts[i]; {
	case version.MatchString(text):
		return i == 0 || i < len(texts)-1 && (!isPlural(before) || i == 1 && !strings.Contains(text, "."))
	case i > 0 && !strings.HasPrefix(before, "api") && before != "rest":
		return false
	default:
		return bareVersion.MatchString(text) || len(text) == 1 && text >= "1" && text <= "9" && texts[0] == "rest"
	}
}

// looksLikeValue is true of a number, a UUID, a hash, a mail address, a file's name and the like.
func looksLikeValue(text string) bool {
	if wordWithDigit.MatchString(text) {
		return false
	} else if !plainWords.MatchString(text) || fileName.MatchString(text) || len(text) > 3 && text == strings.ToUpper(text) {
		return true
	}
	all := words(text)
	isRandom := func(word string) bool {
		return len(word) >= 20 || len(word) >= 6 && !strings.ContainsAny(word, "aeiouy")
	}
	capitals := len(text) - len(strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return -1
		}
		return r
	}, text))
	return slices.ContainsFunc(all, isRandom) || len(text) >= 8 && capitals >= 4 && 10*capitals >= 3*len(text)
}

func isAction(text string) bool {
	return hasAny(words(text), readVerbs, writeVerbs, otherActions, []string{"batch", "bulk"})
}

// guess is a path below an upstream's url, while its parameters are being chosen.
type guess struct {
	call  *observation
	texts wire.Path
	path  path
}

// guessPaths gives the path of a route for each call. base is the number of segments in the upstream's url.
func guessPaths(calls []*observation, base int, values introduced) []path {
	guesses := make([]*guess, len(calls))
	for i, c := range calls {
		guesses[i] = &guess{call: c, texts: c.path[base:]}
		guesses[i].markValues(base, values)
	}
	for position := 1; slices.ContainsFunc(guesses, func(g *guess) bool { return position < len(g.path.segments) }); position++ {
		markVarying(guesses, position)
	}
	paths := make([]path, len(calls))
	for i, g := range guesses {
		g.nameParameters()
		paths[i] = g.path
	}
	return paths
}

const (
	// unnamedParameter marks a parameter until nameParameters is called.
	unnamedParameter = "_"
	tokenParameter   = "token"
)

// markValues finds the parameters that the call shows by itself, or with the values that the program has met.
func (g *guess) markValues(base int, values introduced) {
	file := g.fileStart(values)
	for i, text := range g.texts {
		suffix := formatSuffix.FindString(text)
		stem := strings.TrimSuffix(text, suffix)
		if stem == "" {
			stem, suffix = text, ""
		}
		s := segment{param: unnamedParameter, suffix: escape(suffix)}
		switch {
		case i == file:
			g.path.segments = append(g.path.segments, segment{param: "path", rest: true})
			return
		case g.call.isSecret[base+i]:
			s = segment{param: tokenParameter}
			if strings.HasPrefix(text, "bot") && strings.Contains(text, ":") {
				s.prefix = "bot"
			}
		case isVersionAt(g.call.path, base+i):
			s = segment{prefix: escape(text)}
		case looksLikeValue(stem), g.namesItem(i, stem, values):
		default:
			s = segment{prefix: escape(text)}
		}
		g.path.segments = append(g.path.segments, s)
	}
}

// namesItem judges a segment that is made of plain words, once those before it are marked.
func (g *guess) namesItem(i int, stem string, values introduced) bool {
	if i == 0 {
		return false
	}
	before, isLast := g.path.segments[i-1], i == len(g.texts)-1
	isPOSTed := isLast && g.call.Request.Method == http.MethodPost
	followsCollection := before.param == "" && isPlural(g.texts[i-1])
	switch {
	case i > 1 && before.param != "" && slices.Contains(ownedCollections, g.texts[i-2]) && !isLast, before.param == "" && slices.Contains(ownedCollections, g.texts[i-1]) && !isPOSTed:
		return true
	case isPOSTed && isAction(stem) && len(words(stem)) == 1:
		return false
	case values[stem]:
		// A user may be called "admin" or "issues". Where a path's own word is likely, the value is taken for that.
		return followsCollection || !isPlural(stem) && !isVersionAt(g.texts, i-1) && g.texts[i-1] != "api"
	case !followsCollection || isPOSTed:
		return false
	case isLast:
		return !isAction(stem) || len(words(stem)) > 1
	default: // not the "comments" of /issues/comments/7
		return !looksLikeValue(g.texts[i+1])
	}
}

var (
	// ownedCollections have items that are named by their owner and their name.
	ownedCollections = []string{"repos"}
	fileCollections  = strings.Fields("contents files file objects object blobs raw fs dav webdav storage kv")
)

// fileStart gives the index of the first segment of a file's path, or -1.
func (g *guess) fileStart(values introduced) int {
	n := len(g.texts)
	if n < 2 {
		return -1
	}
	const maxSegments = 24
	if n > maxSegments {
		return maxSegments
	}
	last := g.texts[n-1]
	isFile := fileName.MatchString(last) && !strings.Contains(last, "@")
	for i := 1; i < n; i++ {
		rest := strings.Join(g.texts[i:], "/")
		switch marker := g.texts[i-1]; {
		case marker == "contents" && i > 2,
			slices.Contains(fileCollections, marker) && (isFile || g.call.Request.Method == http.MethodPut && !looksLikeValue(g.texts[i])),
			i < n-1 && (values[rest] || values["/"+rest]) && !isPlural(g.texts[i]):
			return i
		}
	}
	if isFile && g.call.Request.Method != http.MethodPost && !slices.ContainsFunc(g.texts[:n-1], isPlural) { // as in a bucket
		return 1
	}
	return -1
}

// markVarying makes a parameter of the segment at a position, in calls that differ only there.
func markVarying(guesses []*guess, position int) {
	groups := map[string][]*guess{}
	for _, g := range guesses {
		if position < len(g.path.segments) && g.mayVaryAt(position) {
			key := g.call.Request.Method + g.path.head(position).shape() + " " + path{segments: g.path.segments[position+1:]}.shape()
			groups[key] = append(groups[key], g)
		}
	}
	for _, group := range groups {
		first := group[0].path.segments[position]
		if every(group, func(g *guess) bool { return g.path.segments[position] == first }) {
			continue
		}
		for _, g := range group {
			if s := &g.path.segments[position]; s.param == "" {
				*s = segment{param: unnamedParameter}
			}
		}
	}
}

// mayVaryAt is false of the words that tell kinds of write apart: /orders/7/cancel, /desk/notes, /mail/send, /v1/invoice.
func (g *guess) mayVaryAt(i int) bool {
	s, text, before := g.path.segments[i], g.texts[i], g.texts[i-1]
	if s.param != "" {
		return !s.rest && s.prefix+s.suffix == ""
	}
	return g.path.segments[i-1].param == "" && before != "api" && !isVersionAt(g.texts, i-1) && !isVersionAt(g.texts, i) &&
		!isAction(text) && !strings.Contains(text, ".") && (!isPlural(text) || isPlural(before) && g.call.Request.Method != http.MethodPost)
}

// nameParameters calls each parameter after the collection before it.
func (g *guess) nameParameters() {
	names := uniqueNames{}
	for i := range g.path.segments {
		s := &g.path.segments[i]
		if s.param == "" {
			continue
		}
		name := s.param
		switch {
		case name != unnamedParameter:
		case i > 0 && slices.Contains(ownedCollections, g.path.segments[i-1].prefix):
			name = "owner"
		case i > 1 && slices.Contains(ownedCollections, g.path.segments[i-2].prefix):
			name = strings.Join(singular(g.path.segments[i-2].prefix), "_")
		case i > 0 && g.path.segments[i-1].param == "" && isPlural(g.path.segments[i-1].prefix):
			name = identifier(strings.Join(singular(g.path.segments[i-1].prefix), "_"))
		default:
			name = "id"
		}
		s.param = names.take(name, "")
	}
}

// commonBase gives the leading segments that the calls share, up to the last that is a version or "api".
// A longer base, such as /api/v1/admin, would leave no room for an undo or a lookup beside it.
func commonBase(calls []*observation) (base wire.Path) {
	first := calls[0]
	for i, text := range first.path {
		isVersion := isVersionAt(first.path, i)
		isShared := every(calls, func(c *observation) bool { return len(c.path) > i+1 && c.path[i] == text && !c.isSecret[i] })
		if !isShared || !isVersion && (looksLikeValue(text) || isPlural(text) && text != "apis") || i > 3 {
			break
		}
		if isVersion || text == "api" {
			base = first.path[:i+1]
		}
	}
	return base
}

// nameOfWrite gives a name such as create-order, delete-order or cancel-order.
func nameOfWrite(r *route) string {
	method, p := r.Method, r.path
	var nouns []string
	for _, s := range p.segments {
		if s.param == "" && !version.MatchString(s.prefix) && !bareVersion.MatchString(s.prefix) && s.prefix != "api" {
			nouns = append(nouns, s.prefix)
		} else if action, found := strings.CutPrefix(s.suffix, ":"); found {
			nouns = append(nouns, action)
		}
	}
	verb := cmp.Or(map[string]string{"PUT": "set", "PATCH": "update", "DELETE": "delete"}[method], strings.ToLower(method))
	if len(nouns) == 0 {
		return verb
	}
	last, endsInItem := nouns[len(nouns)-1], p.last().param != "" && !strings.HasPrefix(p.last().suffix, ":")
	parts := singular(last)
	switch {
	case p.last().rest && slices.Contains(fileCollections, last):
		parts = []string{"file"}
		verb = strings.Replace(verb, "post", "create", 1)
	case strings.Contains(strings.TrimSuffix(last, ".json"), "."):
		return strings.Join(words(last), "-")
	case !isPlural(last) && isAction(last):
		if len(parts) == 1 && len(nouns) > 1 {
			parts = append(parts, singular(nouns[len(nouns)-2])...)
		}
		return strings.Join(parts, "-")
	case !endsInItem && isPlural(last) && method == http.MethodPost, r.createsByPUT:
		verb = "create"
	case isPlural(last) && method == http.MethodPost && p.last().param != tokenParameter:
		verb = "update"
	case !endsInItem:
		parts = words(last)
	}
	return strings.Join(append([]string{verb}, parts...), "-")
}
