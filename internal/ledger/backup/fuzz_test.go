package backup

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// No file but the one that was written passes for its records.
func FuzzReading(f *testing.F) {
	var file bytes.Buffer
	fmt.Fprintf(&file, firstLine, ledger.Format)
	records := newRecordWriter(&file)
	_ = records.add("a", nil)
	_ = records.add("e/1", bytes.Repeat([]byte("x"), 200))
	want := records.sum()
	f.Add(append(append(file.Bytes(), 0), want.trailer()...))
	f.Fuzz(func(t *testing.T, content []byte) {
		var keys []string
		sum, err := read(bytes.NewReader(content), func(key string, _ []byte) error {
			keys = append(keys, key)
			return nil
		})
		if err == nil && len(keys) > 0 && (sum != want || fmt.Sprint(keys) != "[a e/1]") {
			t.Fatalf("it passed with %q", keys)
		}
	})
}
