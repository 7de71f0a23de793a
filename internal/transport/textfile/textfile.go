// Package textfile reads the large documents that users name, and measures them before they are decoded.
// Decoded, a value can take a hundred times its bytes, so a limit on the size alone does not bound memory.
package textfile

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// ErrTooLarge says that a file is larger than the limit.
var ErrTooLarge = errors.New("the file is too large")

// Read gives a file's text as UTF-8, with no byte order mark. The file may be a pipe.
func Read(file string, limit int64) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	} else if info.Size() > limit {
		return nil, ErrTooLarge
	}
	// A buffer that grows takes several times the file's size. Memory that is never written costs nothing.
	size := limit
	if info.Mode().IsRegular() {
		size = info.Size()
	}
	content := bytes.NewBuffer(make([]byte, 0, size+1+bytes.MinRead))
	n, err := content.ReadFrom(io.LimitReader(bom.NewReader(f), limit+1))
	if n > limit {
		return nil, ErrTooLarge
	}
	return content.Bytes(), err
}
