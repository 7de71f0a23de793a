package scrub

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file recognises secrets by their values, in text that has no structure.

// Text hides known secrets, tokens of a well-known shape, card numbers, and the secrets inside URLs.
func (s *Scrubber) Text(text string) string {
	text = s.hideKnown(text)
	if strings.Contains(text, "PRIVATE KEY-----") {
		text = privateKey.ReplaceAllString(text, Hidden)
	}
	var changes edits
	previous, previousEnd := "", 0
	for start, word := range words(text) {
		shown := word
		switch {
		case isQuotedValue(previous, text[previousEnd:start]) && s.isSecretField(previous, word):
			shown = s.hide(word)
		case strings.Contains(strings.TrimRight(word, "="), "=") || strings.Contains(word, "://") || len(word) > 1 && word[0] == '/':
			shown = s.hideInURL(word)
		case len(word) >= TokenLength && strings.EqualFold(previous, "Bearer") && strings.ContainsAny(word, "0123456789-_."):
			shown = s.hide(word)
		}
		if shown := s.hideShapes(shown); shown != word {
			changes.add(start, start+len(word), shown)
		}
		previous, previousEnd = word, start+len(word)
	}
	return hideCardNumbers(changes.apply(text))
}

// isQuotedValue is true after an XML attribute's or a GraphQL argument's name, as in password="…" and password: "…".
func isQuotedValue(previous, between string) bool {
	return len(previous) > 1 && strings.ContainsAny(previous[len(previous)-1:], "=:") && (strings.TrimSpace(between) == `"` || between == "'")
}

var (
	privateKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)`)
	// A JSON Web Token, and the keys of Stripe, OpenAI, Anthropic, GitHub, GitLab, Slack, SendGrid, Shopify and Google.
	tokenShape = regexp.MustCompile(`\b(?:eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*|[sr]k_(?:live|test)_\w{8,}|whsec_[\w+/=]{16,}|sk-[\w-]*\w{20}[\w-]*|gh[pousr]_\w{20,}|github_pat_\w{20,}|` +
		`glpat-[\w-]{16,}|xox[abeprs]-[\w-]{10,}|SG\.[\w-]{16,}\.[\w-]{16,}|shpat_\w{16,}|AIza[\w-]{30,}|ya29\.[\w.-]{20,})`)
	tokenPrefixes = []string{"eyJ", "k_live_", "k_test_", "whsec_", "sk-", "gh", "github_pat_", "glpat-", "xox", "SG.", "shpat_", "AIza", "ya29."}
)

func (s *Scrubber) hideShapes(word string) string {
	// The search for a prefix spares most words the much slower regular expression.
	if len(word) < TokenLength || !slices.ContainsFunc(tokenPrefixes, func(prefix string) bool { return strings.Contains(word, prefix) }) {
		return word
	}
	return tokenShape.ReplaceAllStringFunc(word, s.hide)
}

// words yields the runs of characters that a token or a URL can have, each with its offset.
func words(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		start := 0
		for i := 0; i <= len(text); i++ {
			if i < len(text) && text[i] > ' ' && text[i] < 0x7f && strings.IndexByte("\"'`<>(){},", text[i]) < 0 {
				continue
			}
			if i > start && !yield(start, text[start:i]) {
				return
			}
			start = i + 1
		}
	}
}

// AddMatching adds the parts of a text that have this length and that isSecret accepts. It finds a
// credential of which only a keyed hash was kept.
func (s *Scrubber) AddMatching(text string, length int, isSecret func(string) bool) {
	spellings := []string{text, wire.Unescape(jsonEscapes.Replace(text))}
	for _, spelling := range slices.Compact(spellings) {
		for _, word := range words(spelling) {
			for start := 0; start+length <= len(word); start++ {
				end := start + length
				whole := (start == 0 || !isAlphanumeric(word[start-1])) && (end == len(word) || !isAlphanumeric(word[end]))
				if whole && isSecret(word[start:end]) {
					s.Add(word[start:end])
				}
			}
		}
	}
}

// jsonEscapes undoes the escapes that JSON encoders put in or around a token.
var jsonEscapes = strings.NewReplacer(`\/`, "/", `\u002B`, "+", `\u002b`, "+", `\u003d`, "=", `\u003D`, "=", `\u0026`, "&", `\n`, " ", `\t`, " ")

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isAlphanumeric(c byte) bool { return isDigit(c) || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }

// edits are replacements in a text, in the order of their places.
type edits []edit

type edit struct {
	start, end  int
	replacement string
}

func (e *edits) add(start, end int, replacement string) {
	*e = append(*e, edit{start, end, replacement})
}

func (e edits) apply(text string) string {
	if len(e) == 0 {
		return text
	}
	var out strings.Builder
	copied := 0
	for _, change := range e {
		out.WriteString(text[copied:change.start])
		out.WriteString(change.replacement)
		copied = change.end
	}
	out.WriteString(text[copied:])
	return out.String()
}
