package likeness

import (
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// currencies maps a sign, a code or a word in lower case to its code. A sign that several currencies share maps to the commonest.
var currencies = table(map[string]string{
	"usd": "usd $ us$ dollar dollars", "eur": "eur € euro euros", "gbp": "gbp £", "jpy": "jpy ¥ 円 yen", "cny": "cny rmb 元 yuan", "inr": "inr ₹",
	"krw": "krw ₩ 원", "brl": "brl r$", "cad": "cad c$ ca$", "aud": "aud a$ au$", "chf": "chf", "sek": "sek", "nok": "nok", "dkk": "dkk",
	"pln": "pln zł", "czk": "czk kč", "mxn": "mxn", "nzd": "nzd", "sgd": "sgd", "hkd": "hkd", "zar": "zar", "rub": "rub ₽", "try": "try ₺",
})

var units = table(map[string]string{
	"%": "% percent", "kb": "kb", "mb": "mb", "gb": "gb", "tb": "tb", "mib": "mib mi", "gib": "gib gi",
	"mg": "mg", "g": "gram grams", "kg": "kg kilo kilos kilograms", "lb": "lb lbs", "oz": "oz", "ml": "ml", "l": "litre litres liter liters",
	"mm": "mm", "cm": "cm", "km": "km", "ms": "ms", "s": "sec secs second seconds", "min": "min mins minute minutes", "h": "hr hrs hour hours",
	"d": "day days", "w": "week weeks", "mo": "month months", "pcs": "pcs piece pieces units",
})

// plainDecimal spells a JSON number without an exponent or spare zeros, unless that would be long.
func plainDecimal(number string) string {
	const mostZeros = 30
	if len(number) <= mostZeros && isDigits(number) && number[0] != '0' {
		return number
	}
	d, ok := payload.ParseDecimal(number)
	sign, whole := "", len(d.Digits)+int(d.Exponent)
	if d.Negative {
		sign = "-"
	}
	switch {
	case !ok:
		return number
	case d.Digits == "":
		return "0"
	case d.Exponent > mostZeros || whole < -mostZeros:
		return sign + d.Digits + "e" + strconv.FormatInt(d.Exponent, 10)
	case d.Exponent >= 0:
		return sign + d.Digits + strings.Repeat("0", int(d.Exponent))
	case whole > 0:
		return sign + d.Digits[:whole] + "." + d.Digits[whole:]
	}
	return sign + "0." + strings.Repeat("0", -whole) + d.Digits
}

// readAmount reads a number in a string, with its currency or unit.
func (f *field) readAmount() bool {
	text, negative := strings.CutPrefix(f.loose, "-")
	start := strings.IndexAny(text, "0123456789")
	if start < 0 || f.kind == idName && (!isDigits(text) || negative) {
		return false
	}
	end := strings.LastIndexAny(text, "0123456789") + 1
	before, written, after := strings.TrimSpace(text[:start]), text[start:end], strings.TrimSpace(text[end:])
	currency, unit := currencies[strings.ToLower(before+after)], ""
	if before == "" {
		unit = units[strings.ToLower(after)]
	}
	isAmount := f.kind == amountName || f.kind == countName || currency != "" || unit != ""
	if before+after != "" && currency+unit == "" && (before != "+" || after != "" || !isAmount) {
		return false
	}
	if before != "" && after != "" || !isAmount && len(written) > 1 && written[0] == '0' && isDigit(written[1]) { // "007" is an id
		return false
	}
	number, ok := parseGrouped(written)
	if !ok {
		return false
	}
	if negative && number != "0" {
		number = "-" + number
	}
	// Under an unknown name, "4.10" may be a version and "1,200" a list. They keep their own spelling in Values.
	if isAmount || f.loose == number || strings.HasPrefix(f.loose, number+".0") {
		f.exact = number
	}
	f.loose, f.detail = number, currency+unit
	switch {
	case unit != "" && unit[len(unit)-1] == 'b': // Mb is not MB
		f.exact += " " + after
	case f.detail != "" && f.detail != "usd": // equal Values is transitive, so only one currency can equal a bare number
		f.exact += " " + f.detail
	}
	f.setNumber()
	return true
}

// parseGrouped reads 1,234.50, 1.234,50, 1 234,5 and 89,90. A single comma before three digits separates thousands.
func parseGrouped(written string) (number string, ok bool) {
	whole, fraction := written, "0"
	if mark := strings.LastIndexAny(written, ".,"); mark >= 0 && strings.IndexByte(written, written[mark]) == mark {
		if written[mark] == '.' || len(written)-mark != 4 || !isDigits(written[:mark]) || written[0] == '0' {
			whole, fraction = written[:mark], written[mark+1:]
		}
	}
	if separator := strings.IndexAny(whole, ",.' "); separator >= 0 {
		groups := strings.Split(whole, whole[separator:separator+1])
		last := len(groups) - 1
		isOdd := func(group string) bool { return len(group) != 3 && (len(group) != 2 || whole[separator] != ',') } // India writes 1,00,000
		if len(groups[0]) > 3 || len(groups[last]) != 3 || slices.ContainsFunc(groups[1:last], isOdd) {
			return "", false
		}
		whole = strings.Join(groups, "")
	}
	if !isDigits(whole) || !isDigits(fraction) {
		return "", false
	}
	return plainDecimal(whole + "." + fraction), true
}

// dropStatedCurrency makes "€5" equal to 5 in a request that has a currency field for euros.
func dropStatedCurrency(fields []field) {
	stated := ""
	for i := range fields {
		if f := &fields[i]; f.kind == currencyName && f.role == choice {
			if stated != "" && stated != f.loose {
				return
			}
			stated = f.loose
		}
	}
	for i := range fields {
		f := &fields[i]
		sharesSign := stated == "cny" && strings.ContainsAny(f.Value, "¥￥") || strings.HasPrefix(f.Value, "$")
		if stated != "" && f.shape == numberShape && (f.detail == stated || sharesSign) {
			f.exact, f.detail = f.loose, ""
		}
	}
}
