package policy

import (
	"slices"
	"strings"
	"unicode"
)

// hasCaseTwins reports whether an object in a JSON value has two keys that differ only in case, and
// that the expression names. Servers in Go and .NET, for two, take those for one key.
func hasCaseTwins(value any, expression string) bool {
	words := strings.FieldsFunc(expression, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' })
	var within func(any) bool
	within = func(value any) bool {
		switch v := value.(type) {
		case []any:
			return slices.ContainsFunc(v, within)
		case map[string]any:
			for key, member := range v {
				isTwin := func(word string) bool {
					_, both := v[word]
					return both && word != key && strings.EqualFold(word, key)
				}
				if slices.ContainsFunc(words, isTwin) || within(member) {
					return true
				}
			}
		}
		return false
	}
	return within(value)
}
