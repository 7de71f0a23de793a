package bom_test

import (
	"io"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

func TestMarks(t *testing.T) {
	for _, c := range []struct{ name, in, read, trimmed string }{
		{"empty", "", "", ""},
		{"no mark", "a\xff", "a\xff", "a\xff"},
		{"UTF-8, with an invalid byte", "\ufeffa\xff", "a\xff", "a\xff"},
		{"a mark inside the text", "a\ufeff", "a\ufeff", "a\ufeff"},
		{"UTF-16, little-endian", "\xff\xfe\xe9\x00", "é", "\xff\xfe\xe9\x00"},
		{"UTF-16, big-endian", "\xfe\xff\x00\xe9", "é", "\xfe\xff\x00\xe9"},
	} {
		if got, err := io.ReadAll(bom.NewReader(strings.NewReader(c.in))); err != nil || string(got) != c.read {
			t.Errorf("%s: read %q (error: %v), want %q", c.name, got, err, c.read)
		}
		if got := bom.Trim(c.in); got != c.trimmed {
			t.Errorf("%s: trimmed to %q, want %q", c.name, got, c.trimmed)
		}
	}
}
