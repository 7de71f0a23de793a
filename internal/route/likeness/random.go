package likeness

import "strings"

// IsRandomKey reports whether an idempotency key is a UUID, or has another shape that an SDK makes up.
//
// A key with a prefix is random only if the prefix is an SDK's. Code that writes "refund-" before an order's UUID chose that key.
func IsRandomKey(key string) bool {
	key = strings.TrimPrefix(strings.Trim(key, "{}"), "urn:uuid:")
	if isUUID(key) || isTimeAndSuffix(key) || isRandomToken(key) {
		return true
	}
	start := len(key) - uuidLength
	if start <= 0 || !isUUID(key[start:]) {
		return false
	}
	for word := range runsOf(strings.ToLower(key[:start])) {
		if !sdkWords[word] {
			return strings.HasSuffix(key[:start], "-retry-") && sdkWords[strings.Split(key, "-")[1]]
		}
	}
	return true
}

var sdkWords = set(`stripe stainless sdk client auto retry idempotency idempotent idem key req request
	node python go java kotlin ruby php dotnet csharp js typescript`)

func isHex(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }

const uuidLength = 36

func hasUUID(text string) bool {
	for i := 0; i+uuidLength <= len(text); i++ {
		if isUUID(text[i : i+uuidLength]) {
			return true
		}
	}
	return false
}

func isUUID(text string) bool {
	if len(text) != uuidLength {
		return false
	}
	for i := range len(text) {
		if isDash := i == 8 || i == 13 || i == 18 || i == 23; isDash != (text[i] == '-') || !isDash && !isHex(text[i]) {
			return false
		}
	}
	return true
}

// isTimeAndSuffix matches the keys of stripe-go: nanoseconds, an underscore, and six characters of base64url.
func isTimeAndSuffix(key string) bool {
	const digits, suffix = 19, 6
	return len(key) == digits+1+suffix && isDigits(key[:digits]) && key[digits] == '_' && strings.Trim(key[digits+1:], urlAlphabet) == ""
}

const urlAlphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

// isToken is true of a long text with no spaces that is not a plain word.
func isToken(text string) bool {
	traits := traitsOf(text)
	return len(text) >= 16 && traits&(space|nonASCII) == 0 && (traits&digit != 0 || !hasPlainCase(text))
}

// isRandomToken matches long hex, and ULIDs, KSUIDs, nanoids and base64. In those, digits, capitals and small letters
// alternate far more often than in words and numbers.
func isRandomToken(key string) bool {
	const shortestHex, shortest, sha256Digits = 16, 20, 64
	key = strings.TrimRight(key, "=")
	if len(key) < shortestHex || hasUUID(key) || strings.Trim(key, urlAlphabet+"+/") != "" {
		return false
	}
	if strings.Trim(key, "0123456789abcdef") == "" || strings.Trim(key, "0123456789ABCDEF") == "" {
		return len(key) != sha256Digits && (!isDigits(key) || len(key) >= 32) // a digest is computed from something
	}
	if len(key) == 26 && key[0] == '0' && strings.Trim(strings.ToUpper(key), "0123456789ABCDEFGHJKMNPQRSTVWXYZ") == "" { // a ULID
		return true
	}
	changes, separators := 0, 0
	for i := 1; i < len(key); i++ {
		previous, c := key[i-1], key[i]
		beginsWord := isUpper(previous) && isLetter(c) && i+2 < len(key) && traitsOf(key[i:i+3]) == 0
		switch {
		case !isLetter(c) && !isDigit(c):
			separators++
		case !isLetter(previous) && !isDigit(previous), beginsWord:
		case isDigit(previous) != isDigit(c) || isUpper(previous) != isUpper(c):
			changes++
		}
	}
	return len(key) >= shortest && changes*4 >= len(key) && separators*5 <= len(key) && !beginsWithLabel(key)
}

// beginsWithLabel is true of "refund-…" and "pi_…". What follows a label is the id of something, however random it looks.
func beginsWithLabel(key string) bool {
	end := strings.IndexAny(key, "-_/")
	return end >= 2 && traitsOf(key[:end])&digit == 0 && (traitsOf(key[:end]) == 0 || end >= 4 && hasPlainCase(key[:end]))
}
