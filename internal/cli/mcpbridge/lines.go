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

// lines writes whole lines from any goroutine.
type lines struct {
	mu sync.Mutex
	to io.Writer
}

// write gives how much got out.
func (l *lines) write(message []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.to.Write(append(slices.Clip(message), '\n'))
}

// eachLine calls tooLong as soon as a line is past the limit for a message, and skips the rest of it.
func eachLine(r io.Reader, take func([]byte), tooLong func()) {
	var pieces [][]byte
	for in, size := bufio.NewReaderSize(r, 64<<10), 0; ; {
		piece, err := in.ReadSlice('\n')
		if size += len(piece); size <= mcp.LongestMessage {
			pieces = append(pieces, bytes.Clone(piece))
		} else if pieces != nil {
			pieces = nil
			tooLong()
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if line := bytes.TrimSuffix(slices.Concat(pieces...), []byte("\n")); len(bytes.TrimSpace(line)) > 0 {
			take(line)
		}
		if pieces, size = nil, 0; err != nil {
			return
		}
	}
}
