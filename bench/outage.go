package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	outageAborts    = 2000
	abortsPerCommit = 10
	undosPerSecond  = 50
	outageCallers   = 32
	// outagePatience is how long the upstream may see no progress before the benchmark fails.
	outagePatience = 2 * time.Minute
)

const outageRoutes = `upstreams:
  agency: {url: "{{.URL}}"}
routes:
  - name: charge
    match: POST /charges/{run}
    upstream_key: {header: Idempotency-Key}
    undo: {request: "POST /refunds/${request.params.run}", repeatable: true}
  - name: book
    match: POST /bookings/{run}
    undo: {request: "DELETE /bookings/${request.params.run}"}
  - name: mail
    match: POST /{mail}/{run}
    upstream_key: {header: Idempotency-Key}
    defer: true
`

// outage ends many runs while their upstream refuses connections, and then many more against a rate limit.
func (b *bench) outage(ctx context.Context) error {
	aborts := min(outageAborts, b.Records)
	for _, scene := range []func(context.Context, *outageScene, int) error{b.refuseConnections, b.limitRate} {
		api, err := startAgency()
		if err != nil {
			return err
		}
		sidecar, err := b.newSidecar(ctx, sidecarConfig{routes: outageRoutes, url: "http://" + api.addr})
		if err == nil {
			client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: outageCallers}}
			err = scene(ctx, &outageScene{sidecar, api, client}, aborts)
			client.CloseIdleConnections()
			sidecar.remove()
		}
		if err := errors.Join(api.verify(), err, api.stop()); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) refuseConnections(ctx context.Context, s *outageScene, aborts int) error {
	commits := max(aborts/abortsPerCommit, 1)
	title := fmt.Sprintf("%d aborts and %d commits of two effects each, while connections are refused for %s", aborts, commits, b.duration)
	b.progress.Begin("outage: "+title, int64(2*(aborts+commits)))
	section := b.report.Begin("outage", title)
	err := errors.Join(s.post(ctx, "abort", aborts, "/agency/charges/%s", "/agency/bookings/%s"), s.post(ctx, "commit", commits, "/agency/receipts/%s", "/agency/tickets/%s"), s.api.stop())
	if err != nil {
		return err
	}
	if err := errors.Join(s.post(ctx, "abort", aborts, "/_sidecar/runs/%s/abort"), s.post(ctx, "commit", commits, "/_sidecar/runs/%s/commit")); err != nil {
		return err
	}
	killAndStart := func() error {
		s.sidecar.process.Kill()
		return b.start(ctx, s.sidecar)
	}
	sleep(ctx, b.duration/2)
	if err := killAndStart(); err != nil {
		return err
	}
	sleep(ctx, b.duration/2)
	back := time.Now()
	if err := s.api.listen(); err != nil {
		return err
	}
	if err := b.awaitAgency(ctx, s.api, aborts+commits); err != nil {
		return err
	}
	if err := killAndStart(); err != nil {
		return err
	}
	if err := b.awaitAgency(ctx, s.api, 2*(aborts+commits)); err != nil {
		return err
	}
	section.Add("sidecar", "s from the upstream's return to the last request", time.Since(back).Seconds())
	section.Add("sidecar", "requests repeated under their key", float64(s.api.counts().repeats))
	section.Note("The sidecar was killed with kill -9 twice: half-way through the outage, and once half of the work was done. Every run ended by itself, in order, with no duplicate.")
	return errors.Join(s.checkRuns(ctx, "abort", aborts, "undone"), s.checkRuns(ctx, "commit", commits, "committed"))
}

func (b *bench) limitRate(ctx context.Context, s *outageScene, undos int) error {
	title := fmt.Sprintf("%d undos against a limit of %d a second, with Retry-After: 1", undos, undosPerSecond)
	b.progress.Begin("outage: "+title, int64(undos))
	section := b.report.Begin("outage", title)
	if err := s.post(ctx, "abort", undos, "/agency/bookings/%s"); err != nil {
		return err
	}
	s.api.limitTo(undosPerSecond)
	began := time.Now()
	if err := s.post(ctx, "abort", undos, "/_sidecar/runs/%s/abort"); err != nil {
		return err
	}
	if err := b.awaitAgency(ctx, s.api, undos); err != nil {
		return err
	}
	took, refused := time.Since(began).Seconds(), float64(s.api.counts().refused)
	section.Add("sidecar", "s until the last undo", took)
	section.Add("sidecar", "answers of 429", refused)
	if least := (undos - 1) / undosPerSecond; least > 0 { // the first second's undos need not wait
		section.AtMost("times the least possible time", took/float64(least), 1.3)
	}
	section.AtMost("answers of 429 for each undo", refused/float64(undos), 1)
	return s.checkRuns(ctx, "abort", undos, "undone")
}

// awaitAgency waits until the upstream has carried out so many undos and deferred sends.
func (b *bench) awaitAgency(ctx context.Context, api *agency, want int) error {
	for seen, movedAt := api.counts().ended, time.Now(); seen < want; sleep(ctx, 5*time.Millisecond) {
		if now := api.counts().ended; now > seen {
			b.progress.Add(now - seen)
			seen, movedAt = now, time.Now()
		}
		if ctx.Err() != nil || time.Since(movedAt) > outagePatience {
			return fmt.Errorf("the upstream has had only %d of %d undos and deferred sends", seen, want)
		}
	}
	return nil
}

type outageScene struct {
	sidecar *sidecar
	api     *agency
	client  *http.Client
}

// eachRun calls fn for the runs named kind-0, kind-1 and so on, several at once.
func eachRun(ctx context.Context, kind string, runs int, fn func(ctx context.Context, run string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(outageCallers)
	for n := range runs {
		group.Go(func() error { return fn(ctx, fmt.Sprint(kind, "-", n)) })
	}
	return group.Wait()
}

// post has each run post to the paths in turn. Each path has a %s for the run.
func (s *outageScene) post(ctx context.Context, kind string, runs int, paths ...string) error {
	return eachRun(ctx, kind, runs, func(ctx context.Context, run string) error {
		for _, path := range paths {
			if _, err := s.ask(ctx, fmt.Sprintf(path, run), run); err != nil {
				return err
			}
		}
		return nil
	})
}

// checkRuns repeats each run's abort or commit, which only waits for it and gives its report.
func (s *outageScene) checkRuns(ctx context.Context, verb string, runs int, want string) error {
	return eachRun(ctx, verb, runs, func(ctx context.Context, run string) error {
		body, err := s.ask(ctx, fmt.Sprintf("/_sidecar/runs/%s/%s?wait=%s", run, verb, outagePatience), run)
		if err != nil {
			return err
		}
		var report struct {
			State     string `json:"state"`
			NotUndone []any  `json:"not_undone"`
		}
		if json.Unmarshal(body, &report) != nil || report.State != want || len(report.NotUndone) > 0 {
			return fmt.Errorf("run %s is not %s: %s", run, want, body)
		}
		return nil
	})
}

func (s *outageScene) ask(ctx context.Context, path, run string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+s.sidecar.addr+path, nil)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(path, "/_sidecar/") {
		req.Header.Set("Sidecar-Run", run)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("POST %s was answered %d: %s", path, resp.StatusCode, body)
	}
	return body, err
}
