package bench

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

//go:embed memory.yaml
var memoryRoutes string

const (
	largeBody    = 30 * mib
	memoryTarget = 256 // MiB
)

// memoryLoad is some calls at once.
type memoryLoad struct {
	name   string
	calls  int
	route  string
	body   sampleBody
	answer sampleBody
	// replays is true if all are retries of one call, which is made before the measurement.
	replays bool
	// pastLimit is true if the calls are to be refused.
	pastLimit bool
}

// memory measures loads that each get a new sidecar.
func (b *bench) memory(ctx context.Context) error {
	crowds, bodies := crowdsOfLargeCalls(), awkwardCalls()
	b.progress.Begin("memory", int64(b.Rounds*(len(crowds)+2*len(bodies))))
	size := min(largeBody, b.Megabytes*mib)
	section, most := b.report.Begin("memory", fmt.Sprintf("bodies of %d MiB, many at once", size/mib)), 0.0
	for _, load := range crowds {
		for range b.Rounds {
			used, err := b.measureMemory(ctx, load, size)
			if err != nil {
				return err
			}
			section.Add(load.name, "MiB at the peak", used.peakMiB)
			section.Add(load.name, "seconds", used.took.Seconds())
			most = max(most, used.peakMiB)
		}
	}
	section.Note("Every call got its whole answer.")
	section.AtMost("MiB of anonymous memory", most, memoryTarget)

	section, most = b.report.Begin("memory", fmt.Sprintf("one body of %d MiB, and one of a tenth of that", size/mib)), 0.0
	var slowestRefusal time.Duration
	for _, load := range bodies {
		size := size
		if load.pastLimit { // a smaller body would not be refused
			size = largeBody
		}
		for range b.Rounds {
			used, err := b.measureMemory(ctx, load, size)
			if err != nil {
				return err
			}
			section.Add(load.name, "MiB at the peak", used.peakMiB)
			section.Add(load.name, "CPU seconds", used.cpu.Seconds())
			most = max(most, used.peakMiB)
			if load.pastLimit {
				slowestRefusal = max(slowestRefusal, used.cpu)
				b.progress.Add(1)
				continue
			}
			used, err = b.measureMemory(ctx, load, size/10)
			if err != nil {
				return err
			}
			section.Add(load.name, "CPU seconds for a tenth", used.cpu.Seconds())
		}
	}
	section.AtMost("MiB of anonymous memory", most, memoryTarget)
	section.AtMost("CPU seconds of a refusal", slowestRefusal.Seconds(), 1)
	return nil
}

type memoryUse struct {
	peakMiB   float64
	cpu, took time.Duration
}

func (b *bench) measureMemory(ctx context.Context, load memoryLoad, size int) (used memoryUse, err error) {
	defer b.progress.Add(1)
	request, answer := load.body.build(size), load.answer.build(size)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return used, err
	}
	source := &http.Server{ReadHeaderTimeout: hangTimeout, Handler: answerWith(answer)}
	go func() { _ = source.Serve(listener) }() // a failure shows in the calls
	defer func() { _ = source.Close() }()
	sidecar, err := b.newSidecar(ctx, sidecarConfig{url: "http://" + listener.Addr().String(), routes: memoryRoutes})
	if err != nil {
		return used, err
	}
	defer sidecar.remove()
	call := func(n int, want string) error { return load.call(ctx, sidecar.addr, n, request, answer, want) }
	want := "executed"
	if load.replays {
		want, err = "replayed", call(0, "executed")
	} else if load.pastLimit {
		want = "refused"
	}

	peak, cpuBefore, start := watchMemoryEvery(ctx, sidecar.sidecarPID, 2*time.Millisecond), cpuTime(sidecar.sidecarPID), time.Now()
	failures := make([]error, load.calls)
	var calls sync.WaitGroup
	for n := range load.calls {
		calls.Go(func() {
			if load.replays {
				failures[n] = call(0, want)
			} else {
				failures[n] = call(n, want)
			}
		})
	}
	calls.Wait()
	used = memoryUse{peak(), cpuTime(sidecar.sidecarPID) - cpuBefore, time.Since(start)}
	err = cmp.Or(err, cmp.Or(failures...))
	if err == nil && used.peakMiB == 0 {
		err = errors.New("this scenario needs Linux's /proc")
	}
	if err != nil {
		return used, fmt.Errorf("%s: %w", load.name, err)
	}
	return used, nil
}

func answerWith(answer message) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // a failure shows in the call
		answer.describeIn(w.Header())
		if !answer.chunked {
			w.Header().Set("Content-Length", strconv.Itoa(len(answer.content)))
		}
		_, _ = w.Write(answer.content)
	}
}

// call fails unless it has the wanted outcome, and gets the upstream's own answer. It accepts no compression, so a
// compressed answer is decoded for a replay.
func (load memoryLoad) call(ctx context.Context, addr string, n int, request, answer message, want string) error {
	path := fmt.Sprintf("/bench/%s/%d", load.route, n)
	if load.route == toolRoute {
		path = "/tools"
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+path, bytes.NewReader(request.content))
	if err != nil {
		return err
	}
	request.describeIn(req.Header)
	req.Header.Set("Sidecar-Run", "run")
	if request.chunked {
		req.ContentLength = -1
	}
	client := http.Client{Timeout: 2 * time.Minute, Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	got := crc32.NewIEEE()
	if _, err := io.Copy(got, resp.Body); err != nil {
		return err
	}
	checksum := answer.plainChecksum
	if resp.Header.Get("Content-Encoding") != "" {
		checksum = crc32.ChecksumIEEE(answer.content)
	}
	switch outcome, code := resp.Header.Get("Sidecar-Outcome"), resp.Header.Get("Sidecar-Code"); {
	case outcome != want || code == "overloaded":
		return fmt.Errorf("a call was %s with the status %d %s, and should be %s", outcome, resp.StatusCode, code, want)
	case !load.pastLimit && load.route != toolRoute && got.Sum32() != checksum: // a tool's result gains the sidecar's notes
		return errors.New("an answer is not what the upstream sent")
	}
	return nil
}
