package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/search"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	// maxScanned and maxScanTime limit the work for one page. A selective filter can therefore give a short page that is not the last.
	maxScanned  = 20_000
	maxScanTime = time.Second
	// batchSize is how many effects are read in one view.
	batchSize = 128
)

// Progress says how far one page of a search has come.
type Progress struct {
	// Effects counts those that were read, and Unread those of them whose bodies are too large to search, or cannot be decoded.
	Effects int `json:"effects"`
	Unread  int `json:"unread"`
	// Reached is when the last of them was claimed.
	Reached time.Time `json:"reached,omitzero"`
}

// effectFilter is what a request for a list asks for. Its query is nil unless it is a search.
type effectFilter struct {
	state      lifecycle.Label
	run, route string
	query      *search.Query
	least      search.Kind
}

func (f effectFilter) accepts(e *ledger.Effect) bool {
	return cmp.Or(f.route, e.Route) == e.Route &&
		(f.state == "" || f.state == e.State.Label() || f.state == lifecycle.LabelContradicted && e.Contradiction != "")
}

// candidate is an effect that a page may hold, with the cursor that resumes after it.
type candidate struct {
	cursor string
	// effect is nil if it has expired, or the filter does not accept it.
	effect *ledger.Effect
	// mayMatch is true if its messages could have a search's text. isUnread is true if they cannot all be searched.
	mayMatch, isUnread bool
}

func (a *api) listEffects(r *http.Request) (int, any, error) {
	state, limit, err := pageQuery(r, append(lifecycle.EffectLabels(), lifecycle.LabelContradicted))
	if err != nil {
		return 0, nil, err
	}
	query := r.URL.Query()
	f := effectFilter{state: state, run: query.Get("run"), route: query.Get("route"), least: cmp.Or(search.Kind(query.Get("match")), search.Part)}
	if id, found := a.Engine.Policy().RouteID(f.route); found && a.Engine.Policy().Route(f.route) == nil {
		f.route = id
	}
	if text := strings.TrimSpace(query.Get("q")); text != "" {
		f.query = search.NewQuery(text)
	}
	if !slices.Contains(search.Kinds(), f.least) || query.Has("match") && f.query == nil {
		return 0, nil, problem.New(problem.BadRequest, "match goes with q, and must be one of %q.", search.Kinds())
	}
	page, err := a.pageOfEffects(r.Context(), f, query.Get("cursor"), limit)
	if err != nil {
		return 0, nil, err
	}
	a.prepareForDisplay(page.Effects)
	a.addValues(page.Effects)
	return http.StatusOK, page, nil
}

func (a *api) pageOfEffects(ctx context.Context, f effectFilter, cursor string, limit int) (EffectPage, error) {
	page, progress, began := EffectPage{Effects: []Effect{}}, new(Progress), time.Now()
	if f.query != nil {
		page.Searched = progress
	}
	for progress.Effects < maxScanned && (progress.Effects == 0 || time.Since(began) < maxScanTime) {
		if ctx.Err() != nil { // the client has gone
			break
		}
		batch, err := a.readBatch(f, cursor, min(batchSize, maxScanned-progress.Effects))
		if err != nil || len(batch) == 0 {
			return page, err
		}
		for _, c := range batch {
			if shown, isListed := a.listed(f, c); isListed && len(page.Effects) == limit {
				page.Next = &cursor
				return page, nil
			} else if isListed {
				page.Effects = append(page.Effects, shown)
			}
			cursor = c.cursor
			progress.count(c)
		}
	}
	page.Next = &cursor
	return page, nil
}

func (p *Progress) count(c candidate) {
	p.Effects++
	if c.effect != nil {
		p.Reached = c.effect.CreatedAt.UTC()
	}
	if c.isUnread {
		p.Unread++
	}
}

func (a *api) listed(f effectFilter, c candidate) (shown Effect, isListed bool) {
	if c.effect == nil {
		return shown, false
	} else if f.query == nil {
		return effectOf(c.effect), true
	}
	match := a.matchOf(f.query, c)
	if match == nil || !match.Kind.IsAtLeast(f.least) {
		return shown, false
	}
	shown = effectOf(c.effect)
	shown.Match = match
	return shown, true
}

func (a *api) readBatch(f effectFilter, cursor string, size int) (batch []candidate, err error) {
	if f.query != nil {
		a.searching.Lock()
		defer a.searching.Unlock()
	}
	err = a.Ledger.View(func(v *ledger.View) error {
		batch, err = candidates(v, f.state, f.run, cursor, size)
		for i := range batch {
			if c := &batch[i]; c.effect == nil || c.effect.Expired(v.Now) || !f.accepts(c.effect) {
				c.effect = nil
			} else if f.query != nil {
				c.mayMatch, c.isUnread = sift(v.Reader, f.query, c.effect)
			}
		}
		return err
	})
	return batch, err
}

// candidates gives a run's effects in the run's order, or all effects from the newest.
func candidates(v *ledger.View, state lifecycle.Label, run, cursor string, limit int) (found []candidate, err error) {
	if run == "" {
		if cursor != "" && !ledger.IsID(cursor) {
			return nil, errBadCursor
		}
		effects, err := v.Effects(state, cursor, limit)
		if err != nil {
			return nil, err
		}
		for _, e := range effects {
			found = append(found, candidate{cursor: e.ID, effect: e})
		}
		return found, nil
	}
	after, err := strconv.ParseUint(cmp.Or(cursor, "0"), 10, 31)
	if err != nil {
		return nil, errBadCursor
	}
	entries, err := v.Entries(run, int(after), limit)
	for _, entry := range entries {
		e, err := v.Effect(entry.Effect)
		if err != nil {
			return nil, err
		}
		found = append(found, candidate{cursor: strconv.Itoa(entry.Seq), effect: e})
	}
	return found, err
}
