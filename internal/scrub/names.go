package scrub

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/headers"
)

// This file recognises secrets by their names.

var (
	// Headers and query parameters are hidden on a mere likeness, since people seldom need their values.
	likeSecret = regexp.MustCompile(`(?i)token|secret|password|signature|authorization|credential|cookie|api.?key|^key$|^sig$`)
	// A cursor tells one page of a list from the next, and a model's budget of tokens is no secret either.
	likeCursor = regexp.MustCompile(`(?i)^(?:next[_-]?)?(?:page|continuation|sync|next)[_-]?token$|rate-?limit.*tokens`)
)

func isSecretHeader(name string) bool {
	return headers.IsSecret(name) || likeSecret.MatchString(name) && !likeCursor.MatchString(name)
}

// IsSecretParameter reports whether a query parameter is hidden.
func IsSecretParameter(name, value string) bool {
	longCode := name == "code" && len(value) >= TokenLength // of OAuth, or the key of an Azure function
	return longCode || likeSecret.MatchString(name) && !likeCursor.MatchString(name) || SecrecyOf(name) != Public
}

// Secrecy is what a field's name says about its value.
type Secrecy int

// The degrees of secrecy.
const (
	Public Secrecy = iota
	// SecretIfLong is for a name such as `token`, whose short value may be the currency of a transfer.
	SecretIfLong
	Secret
)

// SecrecyOf goes by the noun that a name ends in, so `new_password` is secret and `password_expires_at` is not.
func SecrecyOf(name string) Secrecy {
	words := wordsOf(name)
	for len(words) > 1 && slices.Contains([]string{"confirmation", "confirm", "value", "string", "binary", "hash", "plaintext", "pem"}, words[len(words)-1]) {
		words = words[:len(words)-1]
	}
	if len(words) == 0 {
		return Public
	}
	noun, qualifier := words[len(words)-1], ""
	if len(words) > 1 {
		qualifier = words[len(words)-2]
	}
	for _, suffix := range []string{"password", "secret", "token", "key"} { // apikey, accesstoken
		if stem, found := strings.CutSuffix(noun, suffix); found && stem != "" {
			noun, qualifier = suffix, stem
		}
	}
	if isSecretNoun(noun, qualifier) {
		return Secret
	}
	cursors := []string{"page", "next", "continuation", "sync", "cursor", "paging", "pagination", "idempotency", "client", "request"}
	if noun == "token" && !slices.Contains(cursors, qualifier) {
		return SecretIfLong
	}
	return Public
}

func isSecretNoun(noun, qualifier string) bool {
	switch noun {
	case "password", "passwords", "passwd", "pwd", "passphrase", "passcode", "secret", "secrets", "credential", "credentials", "cookie", "jwt", "cvc", "cvv", "otp":
		return true
	case "authorization", "pin":
		return qualifier == "" || qualifier == "proxy" || qualifier == "new" || qualifier == "card"
	case "number":
		return qualifier == "card"
	case "token":
		return slices.Contains([]string{"access", "refresh", "id", "auth", "oauth", "api", "session", "bearer", "secret", "security", "private", "bot"}, qualifier)
	case "key", "keys":
		return slices.Contains([]string{
			"api", "secret", "private", "access", "subscription", "signing", "encryption", "master", "license", "app", "application", "auth", "admin", "session", "shared",
		}, qualifier)
	}
	return false
}

func (s *Scrubber) isSecretField(name, value string) bool {
	secrecy := SecrecyOf(name)
	return secrecy == Secret || secrecy == SecretIfLong && (len(value) >= TokenLength || s.ForSharing && strings.EqualFold(name, "token"))
}

// wordsOf splits a name at all that is no letter, and where lower case turns to upper case.
func wordsOf(name string) (words []string) {
	for run := range strings.FieldsFuncSeq(name, func(r rune) bool { return !unicode.IsLetter(r) }) {
		start, afterLower := 0, false
		for i, r := range run {
			if afterLower && unicode.IsUpper(r) {
				words, start = append(words, strings.ToLower(run[start:i])), i
			}
			afterLower = unicode.IsLower(r)
		}
		words = append(words, strings.ToLower(run[start:]))
	}
	return words
}
