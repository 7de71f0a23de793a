package payload_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	brotli "github.com/molecule-man/go-brrr"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	jsonType  = "application/json"
	formType  = "application/x-www-form-urlencoded"
	partsType = "multipart/form-data; boundary=b"
)

func body(t *testing.T, contentType, content string) payload.Body {
	t.Helper()
	b, err := payload.Of(wire.Header{{Name: "content-type", Value: contentType}}, []byte(content), 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func part(name, content string) string {
	return "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + content + "\r\n"
}

func TestSetLeavesEveryOtherByte(t *testing.T) {
	const value, quoted, escaped = `a "&é`, `"a \"&é"`, "a%20%22%26%C3%A9"
	for _, tc := range []struct{ kind, before, path, after string }{
		{jsonType, "{ \"z\" : 1.50,\n\t\"k\" :  7 , \"b\":\"\\u0041\" }\n", "k", "{ \"z\" : 1.50,\n\t\"k\" :  " + quoted + " , \"b\":\"\\u0041\" }\n"},
		{jsonType, `{"n":9007199254740993 }`, "k", `{"n":9007199254740993,"k":` + quoted + ` }`},
		{jsonType, `{"\u006b":{"old":[1]}}`, "k", `{"\u006b":` + quoted + `}`},
		{jsonType, `{"x":{"k":1},"y":"k"}`, "k", `{"x":{"k":1},"y":"k","k":` + quoted + `}`},
		{jsonType, `{"a":{ }}`, "a.b.k", `{"a":{"b":{"k":` + quoted + `} }}`},
		{jsonType, `{"a":[ 0, {"k":1}, 2 ]}`, "a.1.k", `{"a":[ 0, {"k":` + quoted + `}, 2 ]}`},
		{jsonType, `[ 0 , 1 ]`, "1", `[ 0 , ` + quoted + ` ]`},
		{jsonType, "\ufeff{\"k\":1}", "k", "\ufeff{\"k\":" + quoted + "}"},
		{jsonType, ``, "k", `{"k":` + quoted + `}`},
		{formType, `{"k":1}`, "k", `{"k":` + quoted + `}`},
		{formType, "z=%7e+&%6b=1&&flag&k", "k", "z=%7e+&%6b=" + escaped + "&&flag&k=" + escaped},
		{formType, "z=1", "m[a.b]", "z=1&m%5Ba.b%5D=" + escaped},
		{partsType, "pre\r\n" + part("k", "old") + part("z", "\x00\r\n") + "--b--\r\npost", "k", "pre\r\n" + part("k", value) + part("z", "\x00\r\n") + "--b--\r\npost"},
		{partsType, part("z", "") + "--b--", "k", part("z", "") + part("k", value) + "--b--"},
	} {
		before := body(t, tc.kind, tc.before)
		after, err := before.Set(tc.path, value, nil)
		if err != nil || string(after.Content) != tc.after || string(before.Content) != tc.before {
			t.Errorf("%s in %q gave %q (error: %v), want %q", tc.path, tc.before, after.Content, err, tc.after)
		}
		if got, found, err := after.Get(tc.path); got != value || !found || err != nil {
			t.Errorf("%s in %q reads back as %q, %v, %v", tc.path, after.Content, got, found, err)
		}
	}
}

func TestSetRefusesWhatItCannotPlaceAndQuotesNothing(t *testing.T) {
	for _, tc := range []struct{ kind, content, path string }{
		{jsonType, `{"k":"hush`, "k"}, {jsonType, `{"k":hush}`, "k"}, {jsonType, `{"hush":1,"hush":2}`, "k"}, {jsonType, `{} "hush"`, "k"},
		{jsonType, `["hush"]`, "k"}, {jsonType, `["hush"]`, "1"}, {jsonType, `{"a":"hush"}`, "a.k"},
		{"text/plain", "hush", "k"}, {partsType, part("k", "hush"), "k"}, {partsType, part("k", "hush") + "--b--", "k"},
	} {
		if after, err := body(t, tc.kind, tc.content).Set(tc.path, "\r\n--b--", nil); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s in %q gave %q (error: %v)", tc.path, tc.content, after.Content, err)
		}
	}
}

func TestGetTellsAbsentFromUnreadable(t *testing.T) {
	for _, tc := range []struct {
		kind, content string
		fails         bool
	}{
		{jsonType, `{"a":{}}`, false}, {jsonType, `{"a":[1]}`, false}, {jsonType, `7`, false}, {"", ``, false}, {formType, "a=1", false},
		{jsonType, `{"a":`, true}, {"text/xml", "<a/>", true}, {partsType, "--b", true},
	} {
		if _, found, err := body(t, tc.kind, tc.content).Get("a.k"); found || (err != nil) != tc.fails {
			t.Errorf("%q gave %v, %v", tc.content, found, err)
		}
	}
}

func TestDecodeStopsAtItsLimit(t *testing.T) {
	plain := bytes.Repeat([]byte("x"), 100_000)
	for _, tc := range []struct {
		coding string
		writer func(io.Writer) (io.WriteCloser, error)
	}{
		{"GZIP", func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }},
		{"deflate", func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }},
		{"identity, deflate", func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, 5) }},
		{"br", func(w io.Writer) (io.WriteCloser, error) { return brotli.NewWriter(w, 5) }},
		{"zstd", func(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) }},
	} {
		var packed bytes.Buffer
		w, err := tc.writer(&packed)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write(plain)
		_ = w.Close()
		h, size := wire.Header{{Name: "Content-Encoding", Value: tc.coding}}, int64(len(plain))
		if got, err := payload.Decode(h, packed.Bytes(), size); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%s gave %d bytes (error: %v)", tc.coding, len(got), err)
		}
		if _, err := payload.Decode(h, packed.Bytes(), size-1); !errors.Is(err, payload.ErrTooLarge) {
			t.Errorf("%s past the limit gave %v", tc.coding, err)
		}
		if got, err := payload.Decode(h, packed.Bytes()[:packed.Len()/2], size); err == nil {
			t.Errorf("%s that is cut off gave %d bytes and no error", tc.coding, len(got))
		}
	}
}
