package fingerprint_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

var pinRules = fingerprint.Rules{
	Headers: []string{"x-a", "x-absent"}, IgnoreQuery: []string{"nonce"}, IgnoreBody: []string{"at", "list.0"}, IgnoreInParts: []string{"at"},
}

// pins are the first halves of fingerprints that ledgers already hold. To change one needs a new ledger format.
var pins = []struct{ contentType, body, want string }{
	{"", "", "56ce81ae7fcc8c08e8ad501685df43d1"},
	{"text/plain", "text", "1ab0391ff5a95cce5e035bf62446ca6e"},
	{jsonType, "\ufeff" + `{"z":[-1.50,1e99999999999,true,null,{}],"a":"\u00e9","at":1,"list":[1,2]}`, "a07e4748e07f8bf84ad7d5a1021dc599"},
	{jsonType, `{"long":"` + strings.Repeat("x", 2000) + `"}`, "b80f571584976f3e96657ad8a90885f2"},
	{jsonType, `{"a":1,"a":2}`, "49bbf57464160c79124cb59a6e6b0859"},
	{jsonType, wideObject(), "161b8f1a9223527a4ca538e28692f4ce"},
	{formType, "b=2&a=+&b=1&bare&at=1", "988e49a6a8aefe6197273c11292579d5"},
	{partsType, formPart("a", "1") + formPart("at", "2") + formPart("b", `{"at":1,"n":2}`) + formPart("c", `{"cut`) + "--b--", "ffe96b8fc6b8efaccb523b10efc61f0e"},
}

// wideObject has many names, some of which differ only late, and one member that is ignored.
func wideObject() string {
	var text strings.Builder
	for n := range 30_000 {
		fmt.Fprintf(&text, `"%s%d":[%d],`, strings.Repeat("name", n%3*2), n*7919%100_003, n)
	}
	return "{" + text.String() + `"at":1}`
}

func formPart(name, content string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + content + "\r\n"
}

func TestStoredFingerprintsStayTheSame(t *testing.T) {
	for _, c := range pins {
		sum := must(t, pinRules, "POST /a/b?z=1&y&nonce=2", c.contentType, c.body, "X-A", "1")
		if got := hex.EncodeToString(sum[:16]); got != c.want {
			t.Errorf("%s %.60q has the fingerprint %s, want %s", c.contentType, c.body, got, c.want)
		}
	}
}
