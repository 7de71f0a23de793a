package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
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
	order := strconv.Itoa(firstNumber + b.upstream.counter.issued() + b.Records/2)
	if _, err := b.fill(ctx, "search", sidecar, s, b.Records); err != nil {
		return err
	}
	token, err := os.ReadFile(filepath.Join(sidecar.dataDir(), "admin-token"))
	if err != nil {
		return err
	}
	c := effectLister{sidecar.process.Admin, strings.TrimSpace(string(token))}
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
	b.progress.Begin("search: measuring", int64(b.Rounds))
	for range b.Rounds {
		err := measure("a plain listing of 50", listings, func() error { return c.expect(ctx, "", min(searchLimit, b.Records)) })
		if err == nil {
			err = measure("a value that every effect has, the first 50", listings, func() error { return c.expect(ctx, "guest@example.com", min(searchLimit, b.Records)) })
		}
		if err == nil {
			err = measure("one order's number, to the end", 1, func() error { return c.expect(ctx, order, 1) })
		}
		if err != nil {
			return err
		}
		b.progress.Add(1)
	}
	return nil
}

type effectLister struct{ address, token string }

// expect follows a list until it has a page's worth of effects or ends, and fails unless it then has so many. text is "" for a plain listing.
func (l effectLister) expect(ctx context.Context, text string, want int) error {
	got, query := 0, url.Values{"q": {text}, "limit": {strconv.Itoa(searchLimit)}}
	for {
		count, next, err := l.page(ctx, query)
		got += count
		switch {
		case err != nil:
			return err
		case next != "" && got < searchLimit:
			query.Set("cursor", next)
		case got != want:
			return fmt.Errorf("the list for %q has %d effects, and should have %d", text, got, want)
		default:
			return nil
		}
	}
}

func (l effectLister) page(ctx context.Context, query url.Values) (count int, next string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+l.address+"/v1/effects?"+query.Encode(), nil)
	if err != nil {
		return 0, "", err
	}
	req.Header.Set("Authorization", "Bearer "+l.token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return 0, "", fmt.Errorf("the admin API answered %d", resp.StatusCode)
	}
	var page struct {
		Effects []struct{} `json:"effects"`
		Next    string     `json:"next"`
	}
	err = json.NewDecoder(resp.Body).Decode(&page)
	return len(page.Effects), page.Next, err
}
