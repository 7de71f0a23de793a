package initconfig

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// path is an OpenAPI path, converted for a route's `match`.
type path struct {
	segments []segment
	// approximate is true if the path matches more than the description says. No undo can be built from such a path.
	approximate bool
	// isLeaf is true if the description has no path below this one.
	isLeaf bool
}

// segment is fixed text, or a parameter between a fixed prefix and suffix. The text is escaped.
type segment struct {
	prefix, param, suffix string
	rest                  bool
}

var (
	oneParam = regexp.MustCompile(`^([^{}]*)\{([^{}]+)\}([^{}]*)$`)
	notAWord = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

// parsePath turns a whole segment into a parameter if `match` cannot express the segment's pattern.
func parsePath(written string) (p path) {
	// Some descriptions tell the operations of one path apart by a query or a fragment.
	if i := strings.IndexAny(written, "?#"); i >= 0 {
		written, p.approximate = written[:i], true
	}
	texts, _ := wire.CleanPath(written)
	params := uniqueNames{}
	for i, text := range texts {
		var s segment
		switch m := oneParam.FindStringSubmatch(text); {
		case m != nil && !strings.HasSuffix(m[1], "$"):
			s = segment{prefix: escape(m[1]), param: identifier(m[2]), suffix: escape(m[3])}
			s.rest = i == len(texts)-1 && m[1]+m[3] == "" && strings.ContainsAny(m[2], "+*")
			p.approximate = p.approximate || s.rest
		case strings.ContainsAny(text, "{}*") || strings.HasPrefix(text, ":"):
			s.param, p.approximate = identifier(text), true
		default:
			s.prefix = escape(text)
		}
		if s.param != "" {
			s.param = params.take(s.param, "")
		}
		p.segments = append(p.segments, s)
	}
	return p
}

// endsInPathParameter reports whether the last parameter's name says that its value may have slashes.
func (p path) endsInPathParameter() bool {
	name := normalizeName(p.last().param)
	return strings.HasSuffix(name, "path") || name == "branch" || name == "ref"
}

// extendToRest lets the last parameter take several segments. It reports false if they could belong to another operation.
func (p path) extendToRest() bool {
	last := p.last()
	if !p.isLeaf || last.param == "" || last.prefix+last.suffix != "" {
		return false
	}
	p.segments[len(p.segments)-1].rest = true
	return true
}

// matches is a route's test of a path.
func (p path) matches(texts wire.Path) bool {
	for i, s := range p.segments {
		if i >= len(texts) {
			return false
		}
		prefix, suffix := wire.Unescape(s.prefix), wire.Unescape(s.suffix)
		switch text := texts[i]; {
		case s.rest:
			return true
		case s.param == "" && text != prefix, s.param != "" && (len(text) <= len(prefix+suffix) || !strings.HasPrefix(text, prefix) || !strings.HasSuffix(text, suffix)):
			return false
		}
	}
	return len(texts) == len(p.segments)
}

// uniqueNames has the names that are taken, each with the last number that was tried after it.
type uniqueNames map[string]int

// take gives name, or else name with the lowest free number from 2.
func (taken uniqueNames) take(name, separator string) string {
	free := name
	for taken[free] > 0 {
		taken[name]++
		free = name + separator + strconv.Itoa(taken[name])
	}
	taken[free] = 1
	return free
}

var allowedInSegment = strings.NewReplacer("%3A", ":", "%40", "@", "%2C", ",", "%3D", "=")

func escape(text string) string { return allowedInSegment.Replace(wire.Escape(text)) }

func identifier(text string) string {
	name := strings.Trim(notAWord.ReplaceAllString(text, "_"), "_")
	if name == "" || unicode.IsDigit(rune(name[0])) {
		return "p" + name
	}
	return name
}

// words splits a name in camel, snake or kebab case into lower-case words.
func words(text string) []string {
	spaced := make([]byte, 0, len(text))
	afterLower := false
	for _, c := range []byte(text) {
		isLower := 'a' <= c && c <= 'z' || '0' <= c && c <= '9'
		switch {
		case isLower:
		case c < 'A' || c > 'Z':
			c = ' '
		case afterLower:
			spaced = append(spaced, ' ')
		}
		spaced, afterLower = append(spaced, c), isLower
	}
	return strings.Fields(strings.ToLower(string(spaced)))
}

// fill returns the path with each parameter replaced by the result of value.
func (p path) fill(value func(i int, s segment) string) string {
	texts := make([]string, len(p.segments))
	for i, s := range p.segments {
		texts[i] = s.prefix
		if s.param != "" {
			texts[i] += value(i, s) + s.suffix
		}
	}
	return "/" + strings.Join(texts, "/")
}

func (p path) String() string {
	return p.fill(func(_ int, s segment) string {
		if s.rest {
			return "{" + s.param + "...}"
		}
		return "{" + s.param + "}"
	})
}

// shape is equal for paths that differ only in the names of their parameters.
func (p path) shape() string { return p.fill(func(int, segment) string { return "{}" }) }

func (p path) head(n int) path { return path{segments: p.segments[:n]} }

// last is the zero segment for the root.
func (p path) last() segment {
	if len(p.segments) == 0 {
		return segment{}
	}
	return p.segments[len(p.segments)-1]
}

// comparePaths puts the narrower of two paths first, because the first route that matches wins.
func comparePaths(a, b path) int {
	order := func(s segment) string {
		switch {
		case s.param == "":
			return "0" + s.prefix
		case s.rest:
			return "3"
		case s.prefix+s.suffix == "":
			return "2"
		default:
			return fmt.Sprintf("1%06d%s{}%s", 999999-len(s.prefix+s.suffix), s.prefix, s.suffix)
		}
	}
	return slices.CompareFunc(a.segments, b.segments, func(x, y segment) int { return strings.Compare(order(x), order(y)) })
}

// excludeCondition returns a condition that keeps p from matching the narrower path's calls. It returns "" if p does not match them.
func (p path) excludeCondition(narrower path) string {
	if len(p.segments) != len(narrower.segments) {
		return ""
	}
	var tests []string
	for i, s := range p.segments {
		switch n := narrower.segments[i]; {
		case s.prefix == n.prefix && s.suffix == n.suffix && (s.param == "") == (n.param == ""):
		case s.param == "" || s.prefix+s.suffix != "":
			return ""
		case n.param == "":
			tests = append(tests, fmt.Sprintf("%s != %q", field("request.params", s.param), wire.Unescape(n.prefix)))
		case n.prefix == "":
			tests = append(tests, fmt.Sprintf("!%s.endsWith(%q)", field("request.params", s.param), wire.Unescape(n.suffix)))
		default:
			return ""
		}
	}
	if len(tests) > 1 {
		return "(" + strings.Join(tests, " || ") + ")"
	}
	return strings.Join(tests, "")
}

var (
	plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	reserved  = strings.Fields("as break const continue else false for function if import in let loop namespace null package return true var void while")
)

// field is the expression for a field of a value.
func field(of, name string) string {
	if plainName.MatchString(name) && !slices.Contains(reserved, name) {
		return of + "." + name
	}
	return fmt.Sprintf("%s[%q]", of, name)
}

// quoted is the expression for a text.
func quoted(text string) string { return strconv.Quote(strings.ToValidUTF8(text, "\ufffd")) }
