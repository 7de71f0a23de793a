package payload_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestAWideObjectIsEditedUnlessAKeyOnThePathIsRepeated(t *testing.T) {
	var members strings.Builder
	for n := range payload.MaxValues {
		fmt.Fprintf(&members, `"%d":0,`, n)
	}
	for _, tc := range []struct{ before, after string }{
		{`"a":[{"k":1}],"z":0}`, `"a":[{"k":"v"}],"z":0}`},
		{`"a":[{}],"z":{"a":0}}`, `"a":[{"k":"v"}],"z":{"a":0}}`},
		{`"a":[{"k":1,"k":2}]}`, ""},
		{`"a":[{}],"\u0061":0}`, ""},
	} {
		start := "{" + members.String()
		got, err := payload.Body{Kind: payload.JSON, Content: []byte(start + tc.before)}.Set("a.0.k", "v", nil)
		if tc.after == "" && (err == nil || !strings.Contains(err.Error(), "duplicate key")) || tc.after != "" && string(got.Content) != start+tc.after {
			t.Errorf("%s gave %.100s (error: %v)", tc.before, bytes.TrimPrefix(got.Content, []byte(start)), err)
		}
	}
}

func TestOnlyOpenObjectsCountAsWide(t *testing.T) {
	for text, want := range map[string]bool{
		"[" + strings.Repeat(`{"a":1},`, 2*payload.MaxValues) + "0]":       false,
		`{"a":"` + strings.Repeat(`\":`, 2*payload.MaxValues) + `"}`:       false,
		"{" + strings.Repeat(`"\\":{"}":1},`, payload.MaxValues) + `"":0}`: true,
	} {
		if got := payload.IsTooWide([]byte(text)); got != want {
			t.Errorf("%.30s is too wide: %v", text, got)
		}
	}
}

func TestAnInnerLayerThatDecodesToNothingIsHeldToTheLimit(t *testing.T) {
	zipped := func(content []byte) []byte {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		_, _ = w.Write(content)
		_ = w.Close()
		return out.Bytes()
	}
	header := wire.Header{{Name: "Content-Encoding", Value: "gzip, gzip"}}
	if _, err := payload.Decode(header, zipped(bytes.Repeat(zipped(nil), 1000)), 10_000); !errors.Is(err, payload.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}
