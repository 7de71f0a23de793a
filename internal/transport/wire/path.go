package wire

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Path is a decoded, cleaned path: its segments, with none empty, "." or "..".
type Path []string

// CleanPath decodes and cleans a path as written. An encoded slash stays inside its segment.
// It reports false if the path climbs above its root.
func CleanPath(raw string) (Path, bool) {
	segments := strings.Split(raw, "/")
	for i, s := range segments {
		segments[i] = Unescape(s)
	}
	return clean(segments)
}

// Interpretations returns the different ways in which servers read a raw path, with CleanPath's first. A server that
// decodes before it splits treats an encoded slash as a separator. Some of those servers resolve dot segments first. It
// reports false if any interpretation climbs above the root.
func Interpretations(raw string) ([]Path, bool) {
	path, inside := CleanPath(raw)
	paths := []Path{path}
	if !strings.Contains(raw, "%") {
		return paths, inside
	}
	late, lateInside := clean(strings.Split(path.String(), "/"))
	early, earlyInside := clean(strings.Split(Unescape(raw), "/"))
	for _, p := range []Path{early, late} {
		if !slices.ContainsFunc(paths, func(known Path) bool { return slices.Equal(known, p) }) {
			paths = append(paths, p)
		}
	}
	return paths, inside && lateInside && earlyInside
}

// EscapesRoot reports whether any interpretation of a path climbs above its root.
func EscapesRoot(raw string) bool {
	if !strings.Contains(raw, "..") && !strings.Contains(raw, "%") {
		return false
	}
	_, inside := Interpretations(raw)
	return !inside
}

func (p Path) String() string { return "/" + strings.Join(p, "/") }

func clean(segments []string) (Path, bool) {
	out, inside := segments[:0], true
	for _, s := range segments {
		switch {
		case s == "" || s == ".":
		case s != "..":
			out = append(out, s)
		case len(out) == 0:
			inside = false
		default:
			out = out[:len(out)-1]
		}
	}
	return out, inside
}

// Unescape decodes percent escapes. A stray percent sign stands for itself, as it does for most servers.
func Unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if b, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				out = append(out, byte(b))
				i += 2
				continue
			}
		}
		out = append(out, s[i])
	}
	return string(out)
}

// Escape percent-encodes all but the unreserved characters, so that s is safe anywhere in a URL or a form.
func Escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
