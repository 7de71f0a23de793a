package likeness

import (
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

// longestFormatted bounds the texts that are tried as a number, a time or a phone number.
const longestFormatted = 48

// readValue sets a field's role and its spellings, from its value and the kind of its name.
func (f *field) readValue(sentAt time.Time) {
	switch f.Kind {
	case fingerprint.Digest:
		f.role = target
	case fingerprint.Order:
		f.role = incidental
	case fingerprint.Empty:
		f.role = empty
	case fingerprint.Bare:
		f.role, f.exact, f.loose = target, "=", "="
	case fingerprint.Boolean:
		f.setBoolean(f.Value)
	case fingerprint.Number:
		f.set(plainDecimal(f.Value))
		if !f.readEpoch(sentAt) && !f.readPhone() {
			f.setNumber()
		}
	case fingerprint.Text:
		f.readText(sentAt)
	}
	if f.kind == settingName && f.role == target && f.Kind != fingerprint.Digest {
		f.role = choice
	}
}

func (f *field) set(value string) { f.exact, f.loose = value, value }

func (f *field) setBoolean(value string) {
	f.role, f.shape = choice, booleanShape
	f.set(value)
	if f.kind == rehearsalName && value == "true" { // the real call that follows must not pass for its retry
		f.role = target
	}
}

// setNumber takes a number that is a usual default for an optional field.
func (f *field) setNumber() {
	f.role, f.shape = target, numberShape
	if f.loose == "0" && f.kind != idName || f.loose == "1" && f.kind == countName {
		f.role = choice
	}
}

func (f *field) readText(sentAt time.Time) {
	traits := traitsOf(f.Value)
	if traits&nonASCII != 0 && f.kind != idName {
		f.set(norm.NFC.String(f.Value))
	}
	if traits&space != 0 {
		f.loose = strings.TrimSpace(f.loose)
	}
	switch {
	case f.Value == "":
		f.role = empty
	case f.kind == passwordName:
		f.role = incidental
	case f.kind == proseName && traits&(space|nonASCII) == 0 && len(f.loose) > longestFormatted: // encoded content
		f.role = target
	case f.kind == proseName || f.kind == annotationName:
		f.role = prose
	case f.kind == codeName:
		f.role, f.loose = target, strings.TrimSuffix(strings.Join(strings.Fields(f.loose), " "), ";")
	case traits&(digit|nonASCII) != 0 && len(f.loose) <= longestFormatted && f.readFormatted(traits, sentAt):
	case traits&at != 0 && isMailAddress(f.loose):
		f.role = target
		f.set(strings.ToLower(f.loose))
	case traits&at != 0 && f.readAddressList():
	case traits&(slash|space) == slash && (strings.HasPrefix(f.loose, "https://") || strings.HasPrefix(f.loose, "http://")):
		f.role, f.loose = target, looseURL(f.loose)
	case f.kind == idName && traits&(space|digit) == space|digit && strings.ToUpper(f.loose) == f.loose: // an IBAN or a postal code
		f.role, f.loose = target, strings.ReplaceAll(f.loose, " ", "")
	case f.kind == idName && (traits&space == 0 || traits&slash != 0):
		f.role = target
	case traits&space != 0 || traits&nonASCII != 0 && strings.ContainsFunc(f.loose, isUnspaced):
		f.role = prose
	default:
		f.readWord(traits)
	}
}

func (f *field) readFormatted(traits traits, sentAt time.Time) bool {
	if traits&nonASCII != 0 && f.kind != idName { // full-width digits and narrow spaces
		f.loose = norm.NFKC.String(f.loose)
	}
	if isUUID(f.loose) {
		f.role = target
		f.set(strings.ToLower(f.loose))
		return true
	}
	return f.readEpoch(sentAt) || f.readTime(sentAt) || f.readPhone() || f.readAmount()
}

// readWord reads a text with no spaces.
func (f *field) readWord(traits traits) {
	if traits&(digit|at|slash) != 0 {
		f.role = target
		return
	}
	if traits&upper == 0 || hasPlainCase(f.loose) { // an id such as aXbQ keeps its case
		f.loose = strings.ToLower(f.loose)
	}
	switch {
	case f.kind == entityName || f.kind == recipientName || f.kind == labelName:
		f.role = target
	case f.loose == "true" || f.loose == "false":
		f.setBoolean(f.loose)
	case f.loose == "yes":
		f.role, f.shape, f.loose = choice, booleanShape, "true"
	case f.loose == "no":
		f.role, f.shape, f.loose = choice, booleanShape, "false"
	case f.loose == "on" || f.loose == "off":
		f.role, f.shape = choice, booleanShape
	case f.kind == currencyName:
		f.role, f.exact = choice, f.loose
	default:
		f.role = choice
	}
}

// looseURL leaves out the case of the host, and a slash that has no path after it.
func looseURL(url string) string {
	scheme, rest, _ := strings.Cut(url, "://")
	host, path, _ := strings.Cut(rest, "/")
	return scheme + "://" + strings.ToLower(host) + "/" + path
}

// hasPlainCase is true of a word in lower case, in upper case, or with one capital at its start.
func hasPlainCase(word string) bool {
	_, size := utf8.DecodeRuneInString(word)
	return !strings.ContainsFunc(word[size:], unicode.IsUpper) || !strings.ContainsFunc(word, unicode.IsLower)
}

// traits are the classes of bytes that a text has. One pass finds them, and spares most texts every parser.
type traits byte

const (
	digit traits = 1 << iota
	upper
	space
	at
	slash
	nonASCII
)

func traitsOf(text string) (found traits) {
	for i := range len(text) {
		switch c := text[i]; {
		case 'a' <= c && c <= 'z':
		case isDigit(c):
			found |= digit
		case isUpper(c):
			found |= upper
		case c <= ' ':
			found |= space
		case c == '@':
			found |= at
		case c == '/':
			found |= slash
		case c >= utf8.RuneSelf:
			found |= nonASCII
		}
	}
	return found
}
