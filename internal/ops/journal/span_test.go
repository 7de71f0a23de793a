package journal

import (
	"testing"
	"time"
)

func TestASpanBeginsWithTheStepThatHasItsStart(t *testing.T) {
	midnight := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	for elapsed, want := range map[time.Duration]time.Duration{
		0: time.Minute, time.Hour - time.Second: time.Hour, time.Hour: 2 * time.Hour, 24*time.Hour - time.Second: 24 * time.Hour,
	} {
		if got := SpanSince(midnight, midnight.Add(elapsed)); got != want {
			t.Errorf("%s after midnight, the span is %s, want %s", elapsed, got, want)
		}
	}
}
