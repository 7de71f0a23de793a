package fingerprint_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// BenchmarkJSON compares the scanner with the plain way to a canonical form: to decode a body with
// encoding/json, and encode it again with sorted keys.
func BenchmarkJSON(b *testing.B) {
	item := `{"sku":"A-1042","quantity":2,"price":19.99,"gift":false,"note":"leave at the door"}`
	content := []byte(`{"customer":"cus_Nffr","currency":"eur","items":[` + strings.Repeat(item+",", 9) + item + `]}`)
	b.Run("scanner", func(b *testing.B) {
		req, path, rules := &wire.Request{Method: "POST", Target: "/orders"}, wire.Path{"orders"}, &fingerprint.Rules{MaxDepth: maxDepth}
		b.ReportAllocs()
		for b.Loop() {
			if _, err := fingerprint.Of(req, path, payload.Body{Kind: payload.JSON, Content: content}, rules); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("encoding-json", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			var value any
			dec := json.NewDecoder(bytes.NewReader(content))
			dec.UseNumber()
			if err := dec.Decode(&value); err != nil {
				b.Fatal(err)
			}
			if err := json.NewEncoder(sha256.New()).Encode(value); err != nil {
				b.Fatal(err)
			}
		}
	})
}
