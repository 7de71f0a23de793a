// Package search finds a text among the values of an effect. It keeps no index, so nothing readable reaches the disk,
// and it compares only what a person may be shown.
package search

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// Kind says how closely a value matches.
type Kind string

const (
	// Whole is the whole of a value, in any case.
	Whole Kind = "whole"
	// Word is one or more whole words of a longer value, as 1042 is in "ORD-1042".
	Word Kind = "word"
	// Part is any other part of an identifier. Messages are not searched for parts, so that the time that a
	// search takes does not give a secret away letter by letter.
	Part Kind = "part"
)

// Kinds lists them from the closest.
func Kinds() []Kind { return []Kind{Whole, Word, Part} }

// IsAtLeast reports whether k is as close as other, or closer.
func (k Kind) IsAtLeast(other Kind) bool {
	return k != "" && slices.Index(Kinds(), k) <= slices.Index(Kinds(), other)
}

// Match is a value of an effect that has the text.
type Match struct {
	Kind Kind `json:"kind"`
	// Place is an identifier's name, such as "run", or a field, such as "request.body.order".
	Place string `json:"place"`
	// Value is shortened around the text if it is long.
	Value string `json:"value"`
}

// Closest returns the first match of the closest kind, or nil if all are nil.
func Closest(matches ...*Match) (best *Match) {
	for _, m := range matches {
		if m != nil && (best == nil || !best.Kind.IsAtLeast(m.Kind)) {
			best = m
		}
	}
	return best
}

// Query is a text to find. It is not safe for concurrent use.
type Query struct {
	text string // in lower case
	// anchors are the text's runs of ASCII letters and digits, which encodings leave as they are.
	anchors [][]byte
	isASCII bool
	lowered []byte // a buffer
}

// NewQuery ignores the case of the text, and what trimValue removes.
func NewQuery(text string) *Query {
	q := &Query{text: strings.ToLower(trimValue(text))}
	q.isASCII = !strings.ContainsFunc(q.text, func(r rune) bool { return r >= utf8.RuneSelf })
	for anchor := range strings.FieldsFuncSeq(q.text, func(r rune) bool { return r >= utf8.RuneSelf || !isAlphanumeric(byte(r)) }) {
		q.anchors = append(q.anchors, []byte(anchor))
	}
	return q
}

// trimValue removes the space around a text, and the "#" of a number such as "#1042".
func trimValue(text string) string {
	text = strings.TrimSpace(text)
	if len(text) > 1 && text[0] == '#' && '0' <= text[1] && text[1] <= '9' {
		return text[1:]
	}
	return text
}

// InIdentifier compares an id, a key or a name, whose secrets must have been hidden.
func (q *Query) InIdentifier(place, value string) *Match { return q.in(place, value, Part) }

// InPath takes each segment of a path for a value. The path's secrets must have been hidden.
func (q *Query) InPath(path string) *Match {
	m := q.InIdentifier("path", path)
	if m != nil && slices.ContainsFunc(strings.Split(path, "/"), func(segment string) bool { return q.kindIn(segment) == Whole }) {
		m.Kind = Whole
	}
	return m
}

func (q *Query) in(place, value string, least Kind) *Match {
	if kind := q.kindIn(value); kind.IsAtLeast(least) {
		return &Match{kind, place, q.excerpt(value)}
	}
	return nil
}

// kindIn returns "" if the value does not have the text. The mark of a hidden value is not searched either.
func (q *Query) kindIn(value string) (kind Kind) {
	value = strings.ToLower(value)
	if q.text == "" || !strings.Contains(value, q.text) {
		return ""
	}
	for shown := range strings.SplitSeq(value, scrub.Hidden) {
		switch {
		case len(shown) == len(value) && trimValue(shown) == q.text:
			return Whole
		case q.indexOfWord(shown) >= 0:
			return Word
		case strings.Contains(shown, q.text):
			kind = Part
		}
	}
	return kind
}

func (q *Query) indexOfWord(value string) int {
	for from := 0; ; from++ {
		i := strings.Index(value[from:], q.text)
		if i < 0 {
			return -1
		}
		from += i
		if !areJoined(value[:from], q.text) && !areJoined(q.text, value[from+len(q.text):]) {
			return from
		}
	}
}

// areJoined reports whether one word goes on from the end of left into right.
func areJoined(left, right string) bool {
	last, _ := utf8.DecodeLastRuneInString(left)
	first, _ := utf8.DecodeRuneInString(right)
	return isInWord(last) && isInWord(first)
}

// isInWord is false in a script that has no spaces, where a word may begin anywhere.
func isInWord(r rune) bool {
	return (unicode.IsLetter(r) || unicode.IsDigit(r)) && !unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
}

func (q *Query) excerpt(value string) string {
	const around = 40 // characters
	lowered := strings.ToLower(value)
	at := q.indexOfWord(lowered)
	if at < 0 {
		at = strings.Index(lowered, q.text)
	}
	characters, start := []rune(value), utf8.RuneCountInString(lowered[:at]) // ToLower keeps the number of characters
	from, to := max(start-around, 0), min(start+utf8.RuneCountInString(q.text)+around, len(characters))
	text := string(characters[from:to])
	if from > 0 {
		text = "…" + text
	}
	if to < len(characters) {
		text += "…"
	}
	return text
}
