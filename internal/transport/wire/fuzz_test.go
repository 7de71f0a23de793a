package wire_test

import (
	"net/url"
	"path"
	"slices"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The standard library's reading of a path is among ours, and an origin has one spelling.
func FuzzPathsAndOrigins(f *testing.F) {
	for _, seed := range []string{"/a//./%62/../c%2F..%2fd/", "/%2e%2e/%", "API.example.:0443", "[::FFFF:1.2.3.4]:80", "1.2.3.4:080"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if back := wire.Unescape(wire.Escape(text)); back != text {
			t.Fatalf("escaped and unescaped it is %q", back)
		}
		readings, inside := wire.Interpretations("/" + text)
		if inside == wire.EscapesRoot("/"+text) {
			t.Fatalf("it is inside and climbs, or neither: %v", inside)
		}
		if decoded, err := url.PathUnescape(text); err == nil {
			if want := path.Clean("/" + decoded); !slices.ContainsFunc(readings, func(p wire.Path) bool { return p.String() == want }) {
				t.Fatalf("%q is not among %q", want, readings)
			}
		}
		if origin, err := wire.ParseOrigin("https", text); err == nil {
			if again, err := wire.ParseOrigin("http", origin.Address); err != nil || again.Address != origin.Address || origin.Host() == "" {
				t.Fatalf("%q reads again as %q (%v)", origin.Address, again.Address, err)
			}
		}
	})
}
