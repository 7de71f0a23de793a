package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
)

const (
	budget   = 8500
	tripRun  = "trip-42"
	attempts = 3
)

var errRefused = errors.New("the call was refused")

// agent retries as agent frameworks do: after a failure it starts its whole task again.
type agent struct {
	address, run string
	// loseResponse makes the agent miss the response to its first mail.
	loseResponse bool
}

func (a *agent) bookTrip(ctx context.Context) (err error) {
	for range attempts {
		err = a.attempt(ctx)
		switch {
		case err == nil:
			return a.closeRun(ctx, "commit")
		case errors.Is(err, errRefused):
			return a.closeRun(ctx, "abort")
		}
	}
	return fmt.Errorf("the agent gave up after %d attempts: %w", attempts, err)
}

func (a *agent) attempt(ctx context.Context) error {
	for _, step := range []struct{ method, path, body string }{
		{http.MethodGet, fmt.Sprintf("/policy/check?amount=%d", budget), ""},
		{http.MethodPost, "/finance/freezes", fmt.Sprintf(`{"trip":%q,"amount":%d}`, a.run, budget)},
		{http.MethodPost, "/hotel/bookings", `{"guest":"Ada","nights":3}`},
		{http.MethodPost, "/mail/messages", `{"to":"Ada","subject":"Your trip is booked"}`},
	} {
		status, err := a.call(ctx, step.method, step.path, step.body)
		switch {
		case err != nil:
			return err
		case status >= http.StatusInternalServerError:
			return fmt.Errorf("%s %s answered %d", step.method, step.path, status)
		case status >= http.StatusBadRequest:
			return errRefused
		}
	}
	return nil
}

// closeRun ignores the status, since the call fails when there is no sidecar. The counts show the result.
func (a *agent) closeRun(ctx context.Context, how string) error {
	_, err := a.call(ctx, http.MethodPost, "/_sidecar/runs/"+a.run+"/"+how+"?wait=30s", "")
	return err
}

func (a *agent) call(ctx context.Context, method, path, body string, header ...string) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	resp, err := client.Client{Address: a.address}.Do(ctx, method, path, []byte(body), append(header, "Sidecar-Run", a.run)...)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	if a.loseResponse && path == "/mail/messages" {
		a.loseResponse, err = false, errors.New("the response was lost")
	}
	return resp.StatusCode, errors.Join(err, resp.Body.Close())
}
