//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestConsoleShowsAPossibleDuplicateAndAllowsItsRepeat(t *testing.T) {
	t.Parallel()
	const markup = "<b id=planted>Ada</b>"
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(consoleRoutes))
	charge := func(attempt, note string) testbed.Answer {
		return s.Call("POST", "/api/charges", fmt.Sprintf(`{"amount":200,"note":%q}`, note), "Sidecar-Run", "stay", "Sidecar-Scope", "turn-1", "Sidecar-Attempt", attempt)
	}
	const original, reworded = "Charge for the extra night of " + markup, "Charging for an extra night of " + markup
	first := charge("1", original).Is(t, http.StatusCreated, "executed").Effect()
	charge("2", reworded).IsProblem(t, http.StatusConflict, "possible-duplicate")

	b := signedIn(t, s)
	b.open("http://" + s.Admin + "/#/effects/" + first)
	b.sees("main", "A possible duplicate was stopped", "because it has the same targets and quantities in other words", "turn-1")
	row := fmt.Sprintf("body.note\t%q\t%q\treworded", original, reworded)
	b.sees(".differences", row)
	b.click("[data-action=repeat]")
	b.sees("dialog", "Nothing is sent now. The next call in run stay and scope turn-1", "charge then happens a second time", row)
	if evaluate[bool](b, `document.querySelector("#planted") !== null`) {
		t.Fatal("the markup took effect")
	}
	b.press("a second night")
	b.confirm("Allowed one repeat of charge")
	b.sees("main", "Allowed, and not yet made", "Repeat allowed by admin for night-shift", "a second night")
	if evaluate[bool](b, `document.querySelector("[data-action=repeat]") !== null`) {
		t.Error("the page still offers a repeat")
	}
	api.Saw(t, "POST /charges")

	second := charge("3", reworded).Is(t, http.StatusCreated, "executed").Effect()
	charge("4", reworded).Is(t, http.StatusCreated, "replayed")
	b.click(`.facts a[href$="` + second + `"]`)
	b.sees("main", "Repeat of\n"+first)
	api.Saw(t, "POST /charges", "POST /charges")
}

func TestConsoleRecordsThatADoneEffectWasUndoneByHand(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(consoleRoutes))
	charge := func() testbed.Answer { return s.Call("POST", "/api/charges", `{}`, "Idempotency-Key", "order-1") }
	id := charge().Is(t, http.StatusCreated, "executed").Effect()
	b := signedIn(t, s)
	b.open("http://" + s.Admin + "/#/effects/" + id)
	b.click("[data-action=undone]")
	b.sees("dialog", "Nothing is sent", "If the same call comes again, it is sent as a new effect")
	b.confirm("Resolved charge as undone")
	b.sees("main", "night-shift said that it was undone by hand")
	charge().Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /charges", "POST /charges")
}
