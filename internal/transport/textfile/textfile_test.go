package textfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

func TestAFileIsReadUpToTheLimit(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	for content, want := range map[string]string{
		"12345678": "12345678", "123456789": "", "\ufeff123": "123",
		"\xff\xfea\x00b\x00":               "ab",
		"\xff\xfe\xac\x20\xac\x20\xac\x20": "", // three euro signs are nine bytes of UTF-8
	} {
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := Read(file, 8)
		if string(got) != want || errors.Is(err, ErrTooLarge) != (want == "") {
			t.Errorf("%q gave %q (error: %v)", content, got, err)
		}
	}
}

func TestCountingStopsAtALimit(t *testing.T) {
	if got := CountJSON([]byte("[1, 2, 3, 4, 5]"), JSONCount{Items: 2}); got.Items != 3 {
		t.Errorf("got %+v", got)
	}
}

// The count of any valid document is that of a real decoder.
func FuzzCountJSON(f *testing.F) {
	f.Add(`{"a": [{}, [], {"b": [1, true, null]}, "x,[\"\\", -1.5e3], "c:": {"d": [[2], ""]}}`)
	f.Add(`]]"\`)
	f.Fuzz(func(t *testing.T, text string) {
		got := CountJSON([]byte(text), JSONCount{})
		if !jsontext.Value(text).IsValid() {
			return
		}
		var want JSONCount
		dec, lists := jsontext.NewDecoder(strings.NewReader(text)), 0
		for {
			parent, _ := dec.StackIndex(dec.StackDepth())
			token, err := dec.ReadToken()
			if err != nil {
				break
			}
			if token.Kind() == ']' {
				lists--
			}
			if token.Kind() == ']' || token.Kind() == '}' {
				continue
			}
			want.Values++
			if parent == '[' {
				want.Items++
			}
			if parent == '[' && lists == 1 {
				want.OuterItems++
			}
			if token.Kind() == '[' {
				lists++
			}
		}
		if got != want {
			t.Errorf("%s has %+v, want %+v", text, got, want)
		}
	})
}
