package app

import (
	"io"
	"sync"
	"time"
)

const (
	logPeriod = 10 * time.Millisecond
	// unbufferedLines is how many lines in each period are written without buffering.
	unbufferedLines = 32
	maxLogBuffer    = 64 << 10
)

// LogWriter writes each line at once, unless lines come so fast that the writes would slow the calls.
// It then buffers them until the period ends, so a crash loses at most one period of the log.
type LogWriter struct {
	out io.Writer

	mu     sync.Mutex
	period time.Time
	lines  int
	buffer []byte
}

// NewLogWriter returns a writer that must be flushed at the end.
func NewLogWriter(out io.Writer) *LogWriter { return &LogWriter{out: out} }

// Write takes whole lines.
func (w *LogWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.buffer) == 0 {
		if time.Since(w.period) >= logPeriod {
			w.period, w.lines = time.Now(), 0
		}
		w.lines++
		if w.lines <= unbufferedLines {
			return w.out.Write(line)
		}
		time.AfterFunc(logPeriod-time.Since(w.period), w.Flush)
	}
	w.buffer = append(w.buffer, line...)
	if len(w.buffer) >= maxLogBuffer {
		w.flush()
	}
	return len(line), nil
}

// Flush writes the buffered lines.
func (w *LogWriter) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
}

func (w *LogWriter) flush() {
	if len(w.buffer) > 0 {
		_, _ = w.out.Write(w.buffer) // there is nowhere to report it
		w.buffer = w.buffer[:0]
	}
}
