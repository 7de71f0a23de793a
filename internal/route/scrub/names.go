package scrub

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
)

// This file recognises secrets by their names.

var (
	// A header or a query parameter is hidden if its name only resembles a secret's, since people seldom need it.
	likeSecret = regexp.MustCompile(`(?i)token|secret|password|signature|authorization|credential|cookie|api.?key|^(?:key|sig|auth|appid)$`)
	// Page cursors and a model's token limits are not secrets.
	likeCursor = regexp.MustCompile(`(?i)^(?:next[_-]?)?(?:page|continuation|sync|next)[_-]?token$|rate-?limit.*tokens`)
	// A value that consists of lower-case words, or is a file's path, is not a secret.
	plainName = regexp.MustCompile(`^[a-z_. -]+$|^[\w/ -]+\.[a-z]{2,4}$`)
)

func isSecretHeader(name string) bool {
	return headers.IsSecret(name) || likeSecret.MatchString(name) && !likeCursor.MatchString(name)
}

// IsSecretParameter reports whether a query parameter is hidden.
func IsSecretParameter(name, value string) bool {
	longCode := name == "code" && len(value) >= TokenLength // of OAuth, or the key of an Azure function
	return longCode || likeSecret.MatchString(name) && !likeCursor.MatchString(name) || new(Scrubber).isSecretField(name, value)
}

// Secrecy is what a field's name says about its value.
type Secrecy int

const (
	Public Secrecy = iota
	// SecretIfLong is for a name such as `token`, whose short value may be the currency of a transfer.
	SecretIfLong
	Secret
)

// SecrecyOf judges a name by its last noun, so `new_password` is secret and `password_expires_at` is not.
func SecrecyOf(name string) Secrecy {
	words := Words(name)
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
	harmless := []string{
		"page", "next", "continuation", "sync", "cursor", "paging", "pagination", "idempotency", "sidecar", "request",
		"public", "publishable", "partition", "sort", "object", "cache", "dedup",
	}
	mayBeSecret := noun == "token" && qualifier != "client" || noun == "tokens" || noun == "key" || noun == "id" && qualifier == "session" ||
		noun == "sessionid" || noun == "connection" && qualifier == ""
	if mayBeSecret && !slices.Contains(harmless, qualifier) {
		return SecretIfLong
	}
	return Public
}

func isSecretNoun(noun, qualifier string) bool {
	switch noun {
	case "password", "passwords", "passwd", "pwd", "passphrase", "passcode", "bearer", "secret", "secrets", "credential", "credentials", "cookie", "jwt", "cvc", "cvv", "otp":
		return true
	case "authorization", "pin", "pass":
		return slices.Contains([]string{"", "proxy", "new", "card", "user", "db", "smtp"}, qualifier)
	case "code", "codes":
		return slices.Contains([]string{"recovery", "backup", "auth", "authorization", "access", "security"}, qualifier)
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
	if secrecy != SecretIfLong {
		return secrecy == Secret
	}
	return len(value) >= TokenLength && !plainName.MatchString(value) || s.ForSharing && strings.EqualFold(name, "token")
}

// Words splits a name at every character that is not a letter, and where lower case turns to upper case.
func Words(name string) (words []string) {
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
