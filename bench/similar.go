package bench

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// longestRun is the default of runs.max_effects.
	longestRun = 10_000
	largeMail  = 30 << 20
)

// similar measures what `key: auto` costs as a run grows, and with a large body.
func (b *bench) similar(ctx context.Context) error {
	var effects atomic.Int64
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	sink := &http.Server{ReadHeaderTimeout: hangTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // a failure shows in the call's outcome
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprintf(w, `{"id":%d}`, effects.Add(1))
	})}
	defer func() { _ = sink.Close() }()
	go func() { _ = sink.Serve(listener) }()

	longRun := max(min(b.Records, longestRun), 100)
	shortRun := longRun / 10
	b.progress.Begin("similar", int64(b.Rounds))
	growth, memory := b.report.Begin("similar", "one call as its run grows, each call from another attempt"), b.report.Begin("similar", "a mail of 30 MiB")
	for round := range b.Rounds {
		err := b.withSimilarCaller(ctx, listener, func(c *similarCaller) error {
			for _, targets := range []string{"different targets", "the same targets"} {
				short, long, err := c.timeRuns(ctx, fmt.Sprint(targets, round), shortRun, longRun, targets == "the same targets")
				if err != nil {
					return err
				}
				growth.Add(targets, fmt.Sprint("µs at ", shortRun), short)
				growth.Add(targets, fmt.Sprint("µs at ", longRun), long)
				growth.Add(targets, "ratio", long/short)
			}
			return nil
		})
		if err == nil {
			err = b.withSimilarCaller(ctx, listener, func(c *similarCaller) error { return c.measureMail(memory.Add) })
		}
		if err != nil {
			return err
		}
		b.progress.Add(1)
	}
	if want := int64(b.Rounds * (2*(shortRun+longRun) + 1)); effects.Load() != want {
		return fmt.Errorf("the upstream has %d effects, and should have %d", effects.Load(), want)
	}
	growth.Note("Every call was sent once.")
	memory.Note("The mail was sent once, and its retry with a new boundary was refused.")
	return nil
}

type similarCaller struct {
	*caller
	random *rand.Rand
}

func (b *bench) withSimilarCaller(ctx context.Context, sink net.Listener, use func(*similarCaller) error) error {
	sidecar, err := b.newSidecar(ctx, sidecarConfig{url: "http://" + sink.Addr().String()})
	if err != nil {
		return err
	}
	defer sidecar.remove()
	c, err := sidecar.dial()
	if err != nil {
		return err
	}
	defer c.close()
	return use(&similarCaller{c, rand.New(rand.NewPCG(1, 2))})
}

func (c *similarCaller) post(run string, body []byte, want string) error {
	head := fmt.Appendf(c.to.head("POST", ordersPath), "Content-Type: application/json\r\nContent-Length: %d\r\nSidecar-Run: %s\r\nSidecar-Attempt: %x\r\n\r\n",
		len(body), run, c.random.Uint64())
	err := c.exchange(append(head, body...))
	if err == nil && string(c.outcome()) != want {
		return fmt.Errorf("a call was %q, and should be %q: %s", c.outcome(), want, c.lastResponse())
	}
	return err
}

// timeRuns fills a short run and a long one, and times their last calls in turn. It gives the mean of each in µs.
func (c *similarCaller) timeRuns(ctx context.Context, name string, shortRun, longRun int, sameTargets bool) (short, long float64, err error) {
	post := func(run string) float64 {
		channel := 0
		if !sameTargets {
			channel = c.random.Int()
		}
		body, began := fmt.Appendf(nil, `{"channel":"C%d","text":%q}`, channel, c.sentence()), time.Now()
		if err == nil {
			err = c.post(run+name, body, "executed")
		}
		return float64(time.Since(began).Nanoseconds()) / 1000
	}
	timedCalls := shortRun * 3 / 10
	for i := 0; i < longRun-timedCalls && ctx.Err() == nil; i++ {
		post("long ")
		if i < shortRun-timedCalls {
			post("short ")
		}
	}
	for range timedCalls {
		short, long = short+post("short "), long+post("long ")
	}
	return short / float64(timedCalls), long / float64(timedCalls), err
}

// sentence has twelve made-up words, so no two say the same.
func (c *similarCaller) sentence() string {
	var text strings.Builder
	for i := range 12 * 8 {
		if i%8 == 7 {
			text.WriteByte(' ')
		} else {
			letters := [2]string{"bdfgklmprstvz", "aeiou"}[i%2]
			text.WriteByte(letters[c.random.IntN(len(letters))])
		}
	}
	return text.String()
}

func (c *similarCaller) measureMail(add func(row, figure string, value float64)) error {
	pid, attachment := c.to.sidecarPID, bytes.Repeat([]byte("QSBsaW5lIG9mIGFuIGF0dGFjaG1lbnQgdGhhdCBnb2VzIG9uIGFuZCBvbiBhbmQgb24gYW5kIG9u\r\n"), largeMail*3/4/78)
	for i, call := range []struct{ row, outcome string }{{"the first call", "executed"}, {"its retry", "refused"}} {
		mail := fmt.Appendf(nil, "From: shop@example.com\r\nTo: guest@example.com\r\nSubject: Report\r\nMIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=part%[1]d\r\n\r\n"+
			"--part%[1]d\r\nContent-Type: application/pdf\r\nContent-Transfer-Encoding: base64\r\n\r\n%s--part%[1]d--\r\n", i, attachment)
		const resetPeak = "5"
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0); err != nil {
			return fmt.Errorf("this scenario needs Linux's /proc: %w", err)
		}
		began := time.Now()
		if err := c.post("mail", append(base64.URLEncoding.AppendEncode([]byte(`{"raw":"`), mail), `"}`...), call.outcome); err != nil {
			return err
		}
		add(call.row, "ms", float64(time.Since(began).Milliseconds()))
		peak, err := memoryMiB(pid, "VmHWM")
		if err != nil {
			return err
		}
		add(call.row, "peak MiB", peak)
	}
	return nil
}
