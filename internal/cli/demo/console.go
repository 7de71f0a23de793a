package demo

import (
	"context"
	_ "embed" // for the config
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
)

//go:embed console.yaml
var consoleConfig string

// trip is one run of the console's demo.
type trip struct {
	run, guest, card string
	amount           int
	// restarts is how often the agent starts over after the payment.
	// Each restart raises the price by surcharge, under the same idempotency key.
	restarts, surcharge int
	// ending is commit or abort, or empty for a run that stays open.
	ending string
}

// trips returns one trip for each case that needs a person, and some that succeed.
func trips() []trip {
	return []trip{
		{run: "trip-lisbon", guest: "Ada", card: "visa 4242", amount: 2400, restarts: 2, ending: "commit"},
		{run: "trip-oslo", guest: "Grace", card: "visa 1881", amount: 3100, restarts: 1, ending: "abort"}, // its refund is refused
		{run: "trip-kyoto", guest: "Alan", card: "amex 0005", amount: 7800, restarts: 1, ending: "abort"},
		{run: "trip-quito", guest: "Edsger", card: "visa 4444", amount: 1950, restarts: 1, surcharge: 200},
		{run: "trip-cairo", guest: "Barbara", card: "visa 0504", amount: 4200, restarts: 2},
		{run: "trip-sydney", guest: "Donald", card: "amex 8431", amount: 18500, ending: "commit"},
	}
}

// Console starts a sidecar with sample trips, and prints a link to its console. It books more trips until ctx ends.
func Console(ctx context.Context, out io.Writer, by string) (err error) {
	upstreams, err := startServices(hotelBooksAndFails)
	if err != nil {
		return err
	}
	defer upstreams.stop()
	s, err := startSidecar(ctx, consoleConfig, upstreams.address)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.stop()) }()
	err = showConsole(ctx, out, s, by)
	if ctx.Err() != nil { // Ctrl-C is the normal way to end the demo
		return nil
	}
	return err
}

func showConsole(ctx context.Context, out io.Writer, s *sidecar, by string) error {
	var held []trip
	for _, t := range trips() {
		if succeeded, err := t.play(ctx, s.Addr.String()); err != nil {
			return err
		} else if !succeeded && t.ending != "" {
			held = append(held, t)
		}
	}
	if err := bookTwiceInOtherWords(ctx, s.Addr.String()); err != nil {
		return err
	}
	token, err := app.AdminToken(s.store)
	if err != nil {
		return err
	}
	link, err := client.Client{Address: s.AdminAddr.String(), Token: token, IsAdmin: true}.ConsoleLink(ctx, by)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "\nThe console is open, and three things in it need a person:\n\n  %s\n\n"+
		"The run trip-lima has a booking whose reworded retry was refused as a possible duplicate.\n"+
		"The link works once. For another: sidecar console --admin-listen %s --store-dir %q\nCtrl-C stops the demo and removes its data.\n",
		link.URL, s.AdminAddr, s.store)
	if err != nil {
		return err
	}
	return keepBooking(ctx, s.Addr.String(), held)
}

// keepBooking gives the console live activity to show. It also retries the held trips, so that an approval takes effect.
func keepBooking(ctx context.Context, address string, held []trip) (err error) {
	for n := 1; err == nil; n++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(10 * time.Second):
		}
		_, err = trip{run: fmt.Sprint("trip-", 100+n), guest: "Ada", card: "visa 4242", amount: 900 + n%20*150, restarts: n * n % 3, ending: "commit"}.play(ctx, address)
		held = slices.DeleteFunc(held, func(t trip) bool {
			succeeded, failure := t.play(ctx, address)
			err = errors.Join(err, failure)
			return succeeded
		})
	}
	return err
}

// play reports whether every step succeeded in the end.
func (t trip) play(ctx context.Context, address string) (succeeded bool, err error) {
	a := &agent{address: address, run: t.run}
	for attempt := range t.restarts + 1 {
		succeeded, err = t.attempt(ctx, a, t.amount+attempt*t.surcharge)
		if err != nil {
			return false, err
		}
	}
	if !succeeded || t.ending == "" {
		return succeeded, nil
	}
	mail := fmt.Sprintf(`{"to":%q,"subject":"Your trip is booked"}`, t.guest)
	if _, err := a.call(ctx, http.MethodPost, "/mail/messages", mail, "Sidecar-Step", "confirm"); err != nil {
		return false, err
	}
	return true, a.closeRun(ctx, t.ending)
}

func (t trip) attempt(ctx context.Context, a *agent, price int) (succeeded bool, err error) {
	for _, step := range []struct {
		path, body string
		header     []string
	}{
		{"/finance/freezes", fmt.Sprintf(`{"trip":%q,"amount":%d,"department":"sales"}`, t.run, t.amount), []string{"Sidecar-Step", "budget"}},
		{"/hotel/bookings", fmt.Sprintf(`{"guest":%q,"nights":3}`, t.guest), []string{"Sidecar-Step", "hotel"}},
		{
			"/payments/charges", fmt.Sprintf(`{"customer":%q,"amount":%d,"currency":"EUR","card":%q}`, t.guest, price, t.card),
			[]string{"Sidecar-Step", "pay", "Idempotency-Key", "pay-" + t.run, "Authorization", "Bearer demo"},
		},
	} {
		if status, err := a.call(ctx, http.MethodPost, step.path, step.body, step.header...); err != nil || status >= http.StatusBadRequest {
			return false, err
		}
	}
	return true, nil
}
