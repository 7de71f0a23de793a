package openapi

import (
	"maps"
	"slices"
	"strings"
	"unicode"
)

// printable removes control characters and invisible characters. A line break or a tab becomes a space.
// All of a description's text passes through it as it is decoded, names too, so that references still resolve.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsGraphic(r):
			return r
		case unicode.IsSpace(r):
			return ' '
		default:
			return -1
		}
	}, text)
}

// printableJSON applies printable to a decoded JSON value, in place.
func printableJSON(value any) any {
	switch v := value.(type) {
	case string:
		return printable(v)
	case []any:
		for i, item := range v {
			v[i] = printableJSON(item)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) { // in order, since two names can become one
			member := v[name]
			delete(v, name)
			v[printable(name)] = printableJSON(member)
		}
	}
	return value
}
