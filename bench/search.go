package bench

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

const (
	searchLimit = 50
	// listings is how many plain listings make one measurement, since CPU time is counted in ticks of 10 ms.
	listings = 100
)

// search measures the sidecar's CPU time, which other work on the machine changes less than the time that passes.
func (b *bench) search(ctx context.Context) error {
	s := b.combinations[0]
	sidecar, err := b.newSidecar(ctx, b.configFor(s))
	if err != nil {
		return err
	}
	defer sidecar.remove()
	if _, err := b.fill(ctx, "search", sidecar, s, b.Records); err != nil {
		return err
	}
	token, err := os.ReadFile(filepath.Join(sidecar.dataDir(), "admin-token"))
	if err != nil {
		return err
	}
	c := client.Client{Address: sidecar.process.Admin, Token: strings.TrimSpace(string(token)), IsAdmin: true}
	awaitQuiet(ctx, sidecar.sidecarPID)

	section := b.report.Begin("search", fmt.Sprintf("%s effects; %s", humanize.Comma(int64(b.Records)), s))
	measure := func(row string, times int, do func() error) error {
		used, began := cpuTime(sidecar.sidecarPID), time.Now()
		for range times {
			if err := do(); err != nil {
				return fmt.Errorf("%s: %w", row, err)
			}
		}
		section.Add(row, "ms of CPU", float64(milliseconds(cpuTime(sidecar.sidecarPID)-used))/float64(times))
		section.Add(row, "ms", float64(milliseconds(time.Since(began)))/float64(times))
		return nil
	}
	order := strconv.Itoa(firstNumber + b.Records/2)
	b.progress.Begin("search: measuring", int64(b.Rounds))
	for range b.Rounds {
		err := measure("a plain listing of 50", listings, func() error {
			_, err := c.Effects(ctx, url.Values{}, searchLimit)
			return err
		})
		if err == nil {
			err = measure("a value that every effect has, the first 50", listings, func() error { return expectFound(ctx, c, "guest@example.com", min(searchLimit, b.Records)) })
		}
		if err == nil {
			err = measure("one order's number, to the end", 1, func() error { return expectFound(ctx, c, order, 1) })
		}
		if err != nil {
			return err
		}
		b.progress.Add(1)
	}
	return nil
}

// expectFound fails unless so many effects have the text as a whole value.
func expectFound(ctx context.Context, c client.Client, text string, want int) error {
	got := 0
	_, err := c.Search(ctx, url.Values{"q": {text}}, searchLimit, func(whole []admin.Effect, _ admin.Progress, _ bool) { got += len(whole) })
	if err == nil && got != want {
		return fmt.Errorf("%d effects have %s, and the search found %d", want, text, got)
	}
	return err
}
