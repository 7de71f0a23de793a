package app

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// writes keeps each write apart.
type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func TestABurstOfLinesIsWrittenInOrderAndInFewWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out writes
		var want strings.Builder
		log := NewLogWriter(&out)
		burst := func(lines, size int) {
			for range lines {
				line := fmt.Sprintf("%*d\n", size-1, want.Len())
				want.WriteString(line)
				_, _ = log.Write([]byte(line))
			}
		}
		has := func(when string, count int, whole bool) {
			synctest.Wait()
			log.mu.Lock() // a timer writes to out under it
			defer log.mu.Unlock()
			if len(out) != count || (strings.Join(out, "") == want.String()) != whole {
				t.Fatalf("%s there are %d writes with %d of %d bytes; want %d writes", when, len(out), len(strings.Join(out, "")), want.Len(), count)
			}
		}
		burst(unbufferedLines, 10)
		has("before the burst", unbufferedLines, true)
		burst(100, 10)
		has("during the burst", unbufferedLines, false)
		time.Sleep(logPeriod)
		has("after the period", unbufferedLines+1, true)
		burst(unbufferedLines+4, maxLogBuffer/4)
		has("with a full buffer", 2*unbufferedLines+2, true)
		burst(1, 10)
		log.Flush()
		has("after a flush", 2*unbufferedLines+3, true)
	})
}
