package mcpbridge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
)

// lineWriter writes whole lines. It is safe for concurrent use.
type lineWriter struct {
	mu sync.Mutex
	to io.Writer
}

// write adds a line break, and returns the number of bytes written.
func (l *lineWriter) write(message []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.to.Write(append(slices.Clip(message), '\n'))
}

// eachLine calls handle for each line that is not blank. As soon as a line exceeds the message limit, it calls tooLong and skips that line.
func eachLine(r io.Reader, handle func([]byte), tooLong func()) {
	var pieces [][]byte
	for in, size := bufio.NewReaderSize(r, 64<<10), 0; ; {
		piece, err := in.ReadSlice('\n')
		size += len(piece)
		if size <= mcp.MaxMessageSize {
			pieces = append(pieces, bytes.Clone(piece))
		} else if pieces != nil {
			pieces = nil
			tooLong()
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if line := bytes.TrimSuffix(slices.Concat(pieces...), []byte("\n")); len(bytes.TrimSpace(line)) > 0 {
			handle(line)
		}
		if err != nil {
			return
		}
		pieces, size = nil, 0
	}
}
