package fingerprint

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

func FuzzScanner(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+3,true,false,null,"\u00e9\n"],"b":{}}`, "\ufeff\t[ ]\r\n", `{"a":1,"\u0061":2}`, `"\ud800"`, "\"\xff\"", "\"a\tb\"",
		``, `[1,]`, `[,1]`, `{"a":1,}`, `{,}`, `{"a" 1}`, `{1:1}`, `[1 2]`, `01`, `1.`, `.5`, `-`, `1e`, `+1`, `tru`, `truex`, `nul`, `"a`, `"\`, `"\x"`,
		`[1]]`, "[1]\x00", "[\x00]", `{"a":1}{`, "\v1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		valid := jsontext.Value(strings.TrimPrefix(text, "\ufeff")).IsValid()
		for _, ignore := range [][]string{nil, {"a", "*.0"}} {
			err := new(encoder).json([]byte(text), &Rules{MaxDepth: 100, IgnoreBody: ignore})
			if valid != (err == nil) && !errors.Is(err, payload.ErrTooDeep) {
				t.Fatalf("%q: the library finds it valid is %v, and the scanner gave %v", text, valid, err)
			}
		}
	})
}
