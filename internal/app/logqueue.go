package app

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"
)

const (
	// maxQueuedLog is in bytes.
	maxQueuedLog = 4 << 20
	// logDrainTimeout bounds a stop's wait for whoever reads the log.
	logDrainTimeout = time.Second
)

// LogQueue keeps calls from waiting for the reader of a pipe or a terminal. Once it is full, it drops lines and counts them.
type LogQueue struct {
	out io.Writer
	// direct is true for a file, which has no reader to wait for. A crash then loses no queued lines.
	direct bool

	mu     sync.Mutex
	queued []byte
	// idle is nil unless a goroutine is writing, and is closed when that ends.
	idle                chan struct{}
	dropped, unreported int64
}

// NewLogQueue returns a queue that must be drained at the end.
func NewLogQueue(out io.Writer) *LogQueue {
	q := &LogQueue{out: out}
	if file, ok := out.(*os.File); ok {
		info, err := file.Stat()
		q.direct = err == nil && info.Mode().IsRegular()
	}
	return q
}

// Write takes whole lines.
func (q *LogQueue) Write(lines []byte) (int, error) {
	if q.direct {
		return q.out.Write(lines)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queued)+len(lines) > maxQueuedLog {
		count := int64(bytes.Count(lines, []byte("\n")))
		q.dropped, q.unreported = q.dropped+count, q.unreported+count
	} else {
		q.queued = append(q.queued, lines...)
	}
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.writeAll()
	}
	return len(lines), nil
}

func (q *LogQueue) writeAll() {
	for {
		q.mu.Lock()
		lines, dropped := q.queued, q.unreported
		q.queued, q.unreported = nil, 0
		if len(lines) == 0 && dropped == 0 {
			close(q.idle)
			q.idle = nil
			q.mu.Unlock()
			return
		}
		q.mu.Unlock()
		_, _ = q.out.Write(lines) // there is nowhere to report it
		if dropped > 0 {
			slog.New(slog.NewJSONHandler(q.out, nil)).Warn("log lines were dropped, because standard error was not read fast enough", "lines", dropped)
		}
	}
}

// Dropped counts the lines that were never written.
func (q *LogQueue) Dropped() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dropped
}

// Drain waits a short while for the queued lines to be written.
func (q *LogQueue) Drain() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(logDrainTimeout):
	}
}
