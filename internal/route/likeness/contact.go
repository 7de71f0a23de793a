package likeness

import (
	"net/mail"
	"slices"
	"strings"
)

// This file reads mail addresses and phone numbers.

func isMailAddress(text string) bool {
	local, domain, _ := strings.Cut(text, "@")
	return local != "" && strings.Contains(domain, ".") && !strings.ContainsAny(text, " \t\n/:,;<") && !strings.Contains(domain, "@")
}

// readAddressList reads "Ann <ann@example.com>, bo@example.com". Neither the names nor the order choose the recipients.
func (f *field) readAddressList() bool {
	list, err := mail.ParseAddressList(strings.ReplaceAll(f.loose, ";", ","))
	if err != nil || len(list) == 0 || !strings.ContainsAny(f.loose, "<,;") {
		return false
	}
	addresses := make([]string, len(list))
	for i, a := range list {
		addresses[i] = strings.ToLower(a.Address)
	}
	slices.Sort(addresses)
	f.role, f.loose = target, strings.Join(addresses, ",")
	return true
}

// Every spelling of a phone number ends in the same localDigits digits.
const localDigits, mostPhoneDigits = 7, 15

// readPhone needs a name that suggests a phone, or a spelling that only phone numbers have.
func (f *field) readPhone() bool {
	text := f.loose
	international := strings.HasPrefix(text, "+")
	isNorthAmerican := len(text) == 12 && text[3] == '-' && text[7] == '-' || len(text) == 14 && text[0] == '(' && text[4] == ')'
	named := f.kind == phoneName || f.kind == recipientName && len(text) > 8
	if !named && (f.kind == amountName || !international && !isNorthAmerican) {
		return false
	}
	written := strings.Replace(strings.TrimPrefix(text, "+"), "(0)", "", 1)
	if strings.Trim(written, "0123456789 ()-./") != "" || f.kind != phoneName && strings.Count(written, ".")%2 == 1 { // a decimal or an IP address
		return false
	}
	digits := strings.Map(func(r rune) rune {
		if strings.ContainsRune(" ()-./", r) {
			return -1
		}
		return r
	}, written)
	if len(digits) < localDigits || len(digits) > mostPhoneDigits {
		return false
	}
	f.role, f.shape, f.loose, f.detail = target, phoneShape, digits[len(digits)-localDigits:], strings.TrimLeft(digits, "0")
	switch {
	case len(digits) == 11 && international && digits[0] == '1': // the code of North America is usually left out
		f.exact = digits[1:]
	case international:
		f.exact = "+" + digits
	default:
		f.exact = digits
	}
	return true
}

// mayBeOnePhone is true if one number is the other with a country code or an area code in front.
func mayBeOnePhone(a, b *field) bool {
	if strings.HasPrefix(a.Value, "+") && strings.HasPrefix(b.Value, "+") {
		return a.detail == b.detail
	}
	return strings.HasSuffix(a.detail, b.detail) || strings.HasSuffix(b.detail, a.detail)
}
