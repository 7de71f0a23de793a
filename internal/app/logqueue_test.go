package app

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func TestEveryLogLineIsWrittenOrCounted(t *testing.T) {
	t.Parallel()
	reader, writer := io.Pipe()
	q := NewLogQueue(writer)
	const lines, size = 3 * maxQueuedLog / 1024, 1024
	for range lines {
		_, _ = q.Write([]byte(strings.Repeat("x", size-1) + "\n"))
	}
	idle := q.idle // nobody reads yet, so the queue is still writing
	go func() {
		<-idle
		_ = writer.Close()
	}()
	out, _ := io.ReadAll(reader)
	written := int64(strings.Count(string(out), "x\n"))
	if q.Dropped() == 0 || written+q.Dropped() != lines || !strings.Contains(string(out), fmt.Sprintf(`"lines":%d}`, q.Dropped())) {
		t.Errorf("of %d lines, %d were written and %d dropped, and the log ends in %s", lines, written, q.Dropped(), out[len(out)-200:])
	}
}
