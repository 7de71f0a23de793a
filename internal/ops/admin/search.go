package admin

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Found is what has exactly a text for its id or its key.
type Found struct {
	Runs    []Run    `json:"runs"`
	Effects []Effect `json:"effects"`
}

// search reads only indexes, so it takes the same time in a ledger of any size.
func (a *api) search(r *http.Request) (int, any, error) {
	text, found := r.URL.Query().Get("q"), Found{Runs: []Run{}, Effects: []Effect{}}
	if text == "" {
		return 0, nil, problem.New(problem.BadRequest, "q must be a run's id, an effect's id or a key.")
	}
	err := a.Ledger.View(func(v *ledger.View) error {
		run, err := v.Run(text)
		if err != nil {
			return err
		}
		if run != nil {
			shown, err := summarizeRun(v, run, true)
			if err != nil {
				return err
			}
			found.Runs = append(found.Runs, shown)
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
	a.prepareForDisplay(found.Effects)
	return http.StatusOK, found, err
}

// matchesText reports whether one of an effect's names has a text, which is in lower case.
func matchesText(e *ledger.Effect, text string) bool {
	return text == "" || slices.ContainsFunc([]string{e.ID, e.Key.Value, e.Run, e.Step, e.Route, e.Path}, func(name string) bool {
		return strings.Contains(strings.ToLower(name), text)
	})
}
