package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
)

const (
	sagaAgents    = 50
	releaseWithin = 500 // milliseconds
)

// saga books trips. Where the hotel times out, half of the agents retry and half abort.
func (b *bench) saga(ctx context.Context) error {
	sidecar, err := b.newSidecar(ctx, b.configFor(defaultShape))
	if err != nil {
		return err
	}
	defer sidecar.remove()
	world := newTravel()
	b.upstream.travel.Store(world)
	defer b.upstream.travel.Store(nil)

	title := fmt.Sprintf("%d trips at once, of four steps; %.0f%% of hotel calls time out, and half of those did book", sagaAgents, 100*slowHotels)
	b.progress.Begin("saga: "+title, int64(b.Rounds+1))
	section, warm := b.report.Begin("saga", title), 0
	for round := range b.Rounds + 1 {
		from := world.count()
		m, err := b.bookTrips(ctx, sidecar.endpoint, world)
		if err != nil {
			return err
		}
		releases, err := world.audit(from)
		b.progress.Add(1)
		if err != nil {
			return err
		} else if round == 0 {
			warm = world.count()
			continue
		}
		section.Add("sidecar", "trips a second", m.rate())
		section.Add("sidecar", "aborts", float64(len(releases)))
		section.Add("sidecar", "median ms to release", percentile(releases, 0.5))
		section.Add("sidecar", "slowest ms to release", percentile(releases, 1))
	}
	releases, err := world.audit(warm) // again, for anything that came after its run had ended
	if err != nil {
		return err
	}
	section.Note("%d trips, of which %d aborted, left no frozen money, double booking or extra mail.", world.count()-warm, len(releases))
	if prompt, _ := slices.BinarySearch(releases, releaseWithin); len(releases) > 0 {
		section.AtLeast(fmt.Sprintf("percent of budgets released within %d ms of the abort", releaseWithin), 100*float64(prompt)/float64(len(releases)), 99.9)
	}
	return nil
}

// bookTrips returns when every run that it began has ended.
func (b *bench) bookTrips(ctx context.Context, to endpoint, world *travel) (measurement, error) {
	from, agents := world.count(), shape{connections: sagaAgents}
	m, err := b.run(ctx, load{to: to, shape: agents, duration: b.duration, do: func(c *caller, _ int) error { return b.bookTrip(c, world) }})
	if err == nil {
		_, err = b.run(ctx, load{to: to, shape: agents, calls: world.count() - from, do: func(c *caller, n int) error { return b.awaitRun(ctx, c, from+n) }})
	}
	return m, err
}

func (b *bench) runOf(trip int) string { return fmt.Sprintf("%s-trip-%d", b.batch, trip) }

func (b *bench) bookTrip(c *caller, world *travel) error {
	trip, retries := world.begin()
	body, ending := fmt.Sprintf(`{"trip":%d}`, trip), "commit"
	for step, service := range services {
		request := fmt.Appendf(c.to.head("POST", "/"+service), "Sidecar-Run: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", b.runOf(trip), len(body), body)
		err := c.exchange(request)
		if err == nil && retries && string(c.outcome()) == "unknown" {
			err = c.exchange(request)
		}
		switch status := c.answer.StatusCode(); {
		case err != nil:
			return err
		case step == hotel && status >= http.StatusBadRequest && slices.Contains([]string{"unknown", "rejected"}, string(c.outcome())):
			ending = "abort"
			world.abort(trip)
		case status >= http.StatusMultipleChoices || len(c.outcome()) == 0:
			return fmt.Errorf("trip %d got %s from %s, marked %q", trip, c.lastResponse(), service, c.outcome())
		}
	}
	err := c.sendWithoutBody(c.to.ownHead("POST", "/_sidecar/runs/"+b.runOf(trip)+"/"+ending))
	if err == nil && c.answer.StatusCode() >= http.StatusMultipleChoices {
		return fmt.Errorf("the %s of trip %d got %s", ending, trip, c.lastResponse())
	}
	return err
}

func (b *bench) awaitRun(ctx context.Context, c *caller, trip int) error {
	for deadline := time.Now().Add(hangTimeout); ctx.Err() == nil && time.Now().Before(deadline); sleep(ctx, 20*time.Millisecond) {
		if err := c.sendWithoutBody(c.to.ownHead("GET", "/_sidecar/runs/"+b.runOf(trip))); err != nil {
			return err
		}
		var run struct{ State string }
		_ = json.Unmarshal(c.answer.Body(), &run) // any other answer has no state
		if run.State == "committed" || run.State == "undone" {
			return nil
		} else if run.State != "committing" && run.State != "undoing" {
			break
		}
	}
	return fmt.Errorf("the run of trip %d did not end well: %s", trip, c.lastResponse())
}
