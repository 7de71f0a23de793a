package admin

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/search"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file finds effects by their identifiers and their values. No response may depend on a value that people are not shown.

// MatchKind says how closely a value of an effect matches a search.
type MatchKind = search.Kind

// The kinds of match, from the closest.
const (
	MatchWhole = search.Whole
	MatchWord  = search.Word
	MatchPart  = search.Part
)

// SearchResult lists the runs and effects whose id or key equals the query.
type SearchResult struct {
	Runs    []Run    `json:"runs"`
	Effects []Effect `json:"effects"`
}

// search reads only indexes, so it takes the same time in a ledger of any size.
func (a *api) search(r *http.Request) (int, any, error) {
	text, found := r.URL.Query().Get("q"), SearchResult{Runs: []Run{}, Effects: []Effect{}}
	if text == "" {
		return 0, nil, problem.New(problem.BadRequest, "q must be a run's id, an effect's id or a key.")
	}
	runs, err := a.runsCalled(text)
	if err != nil {
		return 0, nil, err
	}
	err = a.Ledger.View(func(v *ledger.View) error {
		for _, id := range runs {
			run, err := v.Run(id)
			if err == nil && run != nil {
				var shown Run
				shown, err = summarizeRun(v, run, true)
				found.Runs = append(found.Runs, shown)
			}
			if err != nil {
				return err
			}
		}
		e, err := v.Effect(text)
		if err != nil {
			return err
		}
		if e != nil && !e.Expired(v.Now) {
			found.Effects = append(found.Effects, effectOf(e))
		}
		keyed, err := a.Engine.WithKey(v.Reader, text)
		for _, e := range keyed {
			found.Effects = append(found.Effects, effectOf(e))
		}
		return err
	})
	found.Effects = slices.DeleteFunc(found.Effects, func(e Effect) bool { return e.ID != text && a.isHiddenKey(e, text) })
	a.prepareForDisplay(found.Effects)
	a.addValues(found.Effects)
	a.addTraceURLs(found.Runs)
	return http.StatusOK, found, err
}

// isHiddenKey reports whether an effect's key is a secret too, as a business key may be.
func (a *api) isHiddenKey(e Effect, key string) bool {
	loaded, scrubber := a.loadForReading(e.ID)
	if scrubber == nil {
		return e.Keying == string(lifecycle.BusinessKey)
	}
	return scrubber.Text(key) != key || search.NewQuery(key).IsHiddenIn(loaded.Request, scrubber, a.Engine.Policy().Limits.JSONDepth)
}

// loadForReading also returns a scrubber that knows the effect's secrets. That is nil if the messages cannot be read and
// hidden. It returns no error, because an error would tell a search that its text is among the effect's secrets.
func (a *api) loadForReading(id string) (ledger.Loaded, *scrub.Scrubber) {
	loaded, err := a.Ledger.Load(id)
	scrubber := new(scrub.Scrubber)
	if err != nil || loaded.Request == nil || a.Engine.AddSecrets(scrubber, loaded) != nil {
		return loaded, nil
	}
	limits := a.Engine.Policy().Limits
	sent, _ := payload.Of(loaded.Request.Header, loaded.Request.Body, int64(max(limits.RequestBody, limits.ResponseBody))) // else it is read as it is
	scrubber.LearnQuery(loaded.Request.Query())
	scrubber.Learn(nil, sent)
	return loaded, scrubber
}

func hasLargeMessage(e *ledger.Effect) bool {
	return e.IsLarge(ledger.RequestBlob) || e.IsLarge(ledger.AnswerBlob) || e.IsLarge(ledger.UndoBlob)
}

// sift reads an effect's messages without parsing them.
func sift(r ledger.Reader, q *search.Query, e *ledger.Effect) (mayMatch, isUnread bool) {
	if hasLargeMessage(e) {
		return false, true
	}
	request, requestErr := r.Request(e)
	kind := ledger.AnswerBlob
	if !e.Has(kind) {
		kind = ledger.RejectionBlob
	}
	answer, answerErr := r.Response(e, kind)
	undo, undoErr := r.Response(e, ledger.UndoBlob)
	if cmp.Or(requestErr, answerErr, undoErr) != nil {
		return false, true
	}
	mayMatch, isReadable := q.Sift(request, answer, undo)
	return mayMatch, !isReadable
}

// matchOf returns the closest match in an effect, or nil. Of equal matches it prefers a value to an identifier.
func (a *api) matchOf(q *search.Query, c candidate) *search.Match {
	e := c.effect
	var inMessages, inPath *search.Match
	if c.mayMatch {
		a.searching.Lock()
		defer a.searching.Unlock()
		if loaded, scrubber := a.loadForReading(e.ID); scrubber != nil {
			inMessages = q.InMessages(loaded, scrubber, a.Engine.Policy().Limits.JSONDepth)
		}
	}
	if q.InPath(e.Path) != nil {
		shown := Effect{Route: e.Route, Path: e.Path}
		a.hidePath(&shown)
		inPath = q.InPath(shown.Path)
	}
	_, ownRun := wire.SplitRun(e.Run)
	return search.Closest(inMessages, inPath, q.InIdentifier("id", e.ID), q.InIdentifier("key", e.Key.Value), q.InIdentifier("run", ownRun), q.InIdentifier("run", e.Run),
		q.InIdentifier("step", e.Step), q.InIdentifier("route", a.routeName(e.Route)), q.InIdentifier("route", e.Route))
}

// maxLoadedForValues bounds the bytes that one list reads for its rows' values.
const maxLoadedForValues = 4 << 20

// addValues sets Values on the first effects of a list. It leaves out what cannot be read.
func (a *api) addValues(effects []Effect) {
	for i, loadedBytes := 0, 0; i < len(effects) && loadedBytes < maxLoadedForValues; i++ {
		if effects[i].isLarge {
			continue
		}
		loaded, scrubber := a.loadForReading(effects[i].ID)
		if scrubber == nil {
			continue
		}
		effects[i].Values = compensation.MainValues(loaded, scrubber, a.Engine.Policy().Limits.JSONDepth)
		loadedBytes += len(loaded.Request.Body)
		for _, answer := range loaded.Responses() {
			loadedBytes += len(answer.Body)
		}
	}
}
