package payload_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// A field that was set reads as that value, and leaves another as it was.
func FuzzFields(f *testing.F) {
	types := []string{"application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=B"}
	f.Add(uint8(0), `{"a":{"b":[1,{"c":2}]},"other":"x"}`, "a.b.1.d", "é\"")
	f.Add(uint8(1), "a=1&&a%5Bb%5D&other=+", "a[b]", "1+1&")
	f.Add(uint8(2), "--B\r\nContent-Disposition: form-data; name=\"other\"\r\n\r\nx\r\n--B--\r\n", "a", "\r\n")
	f.Fuzz(func(t *testing.T, kind uint8, content, name, value string) {
		before, _ := payload.Of(wire.Header{{Name: "Content-Type", Value: types[int(kind)%len(types)]}}, []byte(content), 1<<20)
		after, err := before.Set(name, value, nil)
		if err != nil || name == "" || !utf8.ValidString(name) || !utf8.ValidString(value) {
			return
		}
		if got, found, err := after.Get(name); got != value || !found || err != nil {
			t.Fatalf("it reads as %q, %v, %v from %q", got, found, err, after.Content)
		}
		if after.Kind == payload.JSON && !json.Valid([]byte(strings.TrimPrefix(string(after.Content), "\ufeff"))) {
			t.Fatalf("it is no longer JSON: %q", after.Content)
		}
		if was, found, _ := before.Get("other"); found && !strings.HasPrefix(name, "other") {
			if is, _, _ := after.Get("other"); is != was {
				t.Fatalf("another field went from %q to %q", was, is)
			}
		}
	})
}
