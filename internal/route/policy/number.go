package policy

import (
	"fmt"
	"math/big"
	"reflect"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// numberValue is a JSON number as the first CEL type that holds every digit of it.
func numberValue(text string) ref.Val {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return types.Int(n)
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return types.Uint(n)
	}
	exact, ok := payload.ParseDecimal(text)
	if f, err := strconv.ParseFloat(text, 64); ok && err == nil {
		if back, _ := payload.ParseDecimal(strconv.FormatFloat(f, 'e', -1, 64)); back == exact {
			return types.Double(f)
		}
	}
	if ok {
		text = formatDecimal(exact)
	}
	return exactNumber(text)
}

// formatDecimal gives equal numbers equal text, since a business key is compared as text. It writes an exponent only in
// place of a long run of zeros.
func formatDecimal(d payload.Decimal) string {
	const mostZeros = 100
	sign, point := "", int64(len(d.Digits))+d.Exponent
	if d.Negative {
		sign = "-"
	}
	switch {
	case d.Exponent > mostZeros || point < -mostZeros:
		return fmt.Sprintf("%s%se%d", sign, d.Digits, d.Exponent)
	case d.Exponent >= 0:
		return sign + d.Digits + strings.Repeat("0", int(d.Exponent))
	case point > 0:
		return sign + d.Digits[:point] + "." + d.Digits[point:]
	}
	return sign + "0." + strings.Repeat("0", int(-point)) + d.Digits
}

// exactNumber is a JSON number with more digits than CEL's types hold. It can be compared and
// written. Arithmetic on it fails, unless double() rounds it first.
type exactNumber string

func (n exactNumber) Type() ref.Type {
	return types.NewObjectType("number", traits.ComparerType)
}

func (n exactNumber) Value() any { return string(n) }

func (n exactNumber) ConvertToNative(t reflect.Type) (any, error) {
	return nil, fmt.Errorf("a number this long cannot become a %s", t)
}

func (n exactNumber) ConvertToType(t ref.Type) ref.Val {
	if t == types.StringType || t == types.DoubleType {
		return types.String(n).ConvertToType(t)
	}
	return types.NewErr("a number this long cannot become a %s", t.TypeName())
}

func (n exactNumber) Equal(other ref.Val) ref.Val {
	return types.Bool(n.Compare(other) == types.IntZero)
}

func (n exactNumber) Compare(other ref.Val) ref.Val {
	switch other.(type) {
	case exactNumber, types.Int, types.Uint, types.Double:
		text, _ := textOf(other)
		if a, b := rational(string(n)), rational(text); a != nil && b != nil {
			return types.Int(a.Cmp(b))
		}
	}
	return types.NoSuchOverloadErr()
}

// rational gives nil for a number so long, or with so large an exponent, that it would take long to build.
func rational(text string) *big.Rat {
	const longest = 1000
	if d, ok := payload.ParseDecimal(text); !ok || len(text) > longest || d.Exponent > longest || d.Exponent < -longest {
		return nil
	}
	r, _ := new(big.Rat).SetString(text)
	return r
}
