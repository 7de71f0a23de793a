package scrub

import (
	"regexp"
	"strings"
)

// cardNumber matches at the start of a text: 13 to 16 digits, whole or in the groups that cards have.
// Longer numbers are left alone, because one id in ten passes the check digit by chance.
var cardNumber = regexp.MustCompile(`^(?:\d{13,16}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5})\b`)

// cardIssuer has the first digits and the lengths of Visa, Mastercard, American Express, Discover, UnionPay, JCB and Diners Club.
var cardIssuer = regexp.MustCompile(`^(?:4\d{12}|4\d{15}|(?:5[1-5]|2[2-7]|6[0245]|35)\d{14}|3[47]\d{13}|3[068]\d{12})$`)

func hideCardNumbers(text string) string {
	const shortest, longest = 13, 19
	var changes edits
	for i := 0; i+shortest <= len(text); i++ {
		// Digits that follow a letter, a point or a dash are part of an id or a fraction.
		if text[i] < '2' || text[i] > '6' || i > 0 && (isAlphanumeric(text[i-1]) || strings.IndexByte("._-", text[i-1]) >= 0) || !isDigit(text[i+3]) {
			continue
		}
		written := cardNumber.FindString(text[i:min(len(text), i+longest+1)])
		end := i + len(written)
		continues := end+1 < len(text) && (text[end] == '.' || text[end] == '-') && isAlphanumeric(text[end+1])
		if written != "" && !continues && isCardNumber(written) {
			changes.add(i, end, Hidden)
			i = end
		}
	}
	return changes.apply(text)
}

// isCardNumber checks the issuer, the length and the Luhn check digit.
func isCardNumber(written string) bool {
	digits := strings.ReplaceAll(strings.ReplaceAll(written, " ", ""), "-", "")
	sum := 0
	for i := range len(digits) {
		digit := int(digits[len(digits)-1-i] - '0')
		if i%2 == 1 {
			digit = digit*2/10 + digit*2%10
		}
		sum += digit
	}
	return sum%10 == 0 && cardIssuer.MatchString(digits)
}
