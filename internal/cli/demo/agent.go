package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	budget   = 8500
	tripRun  = "trip-42"
	attempts = 3
)

var errRefused = errors.New("the call was refused")

// agent retries as agent frameworks do: after a failure it does its whole task again.
type agent struct {
	base, run string
	network   http.RoundTripper
}

func (a *agent) bookTrip(ctx context.Context) (err error) {
	for range attempts {
		switch err = a.attempt(ctx); {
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

// closeRun ignores the status: with no sidecar there is nobody to tell, and the counts show what came of it.
func (a *agent) closeRun(ctx context.Context, how string) error {
	_, err := a.call(ctx, http.MethodPost, "/_sidecar/runs/"+a.run+"/"+how+"?wait=30s", "")
	return err
}

func (a *agent) call(ctx context.Context, method, path, body string, header ...string) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, a.base+path, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Sidecar-Run", a.run)
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := a.network.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, errors.Join(err, resp.Body.Close())
}

// network is the agent's own link, which can lose the first answer to a mail.
type network struct {
	transport  http.Transport
	loseAnswer bool
}

func newNetwork(f fault) *network {
	return &network{transport: http.Transport{DisableKeepAlives: true}, loseAnswer: f == answerMissed}
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := n.transport.RoundTrip(req)
	if err == nil && n.loseAnswer && req.URL.Path == "/mail/messages" {
		n.loseAnswer = false
		return nil, errors.Join(errors.New("the answer was lost"), resp.Body.Close())
	}
	return resp, err
}
