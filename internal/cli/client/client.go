// Package client is the commands' HTTP client of a running sidecar. It calls the admin API, and the
// control API under /_sidecar on the proxy's address.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Client calls one address of a sidecar.
type Client struct {
	Address, Token string
	// IsAdmin is true for the admin API's address, and false for the proxy's.
	IsAdmin bool
}

// ErrNoSidecar means that nothing answers at the admin address.
var ErrNoSidecar = errors.New("no sidecar answers")

// Do sends one request. header has names and values in turn. A header with an empty value is left out.
func (c Client) Do(ctx context.Context, method, target string, body []byte, header ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	credential := []string{wire.HeaderToken, c.Token}
	if c.IsAdmin {
		credential = []string{"Authorization", "Bearer " + c.Token}
	}
	for pair := range slices.Chunk(slices.Concat(header, credential, []string{"Content-Type", "application/json"}), 2) {
		if pair[1] != "" {
			req.Header.Set(pair[0], pair[1])
		}
	}
	// A bare transport ignores the proxy variables, follows no redirect, and never retries.
	resp, err := (&http.Transport{DisableKeepAlives: true, DisableCompression: true}).RoundTrip(req)
	if err != nil && c.IsAdmin {
		err = fmt.Errorf("%w at %s; start one with `sidecar serve`, or give its --config or --admin-listen: %w", ErrNoSidecar, c.Address, err)
	}
	return resp, err
}

// call passes the body of a successful response to read. It returns a refusal as a *problem.Problem that is safe to print.
func (c Client) call(ctx context.Context, method, target string, body []byte, read func(io.Reader) error) error {
	resp, err := c.Do(ctx, method, target, body)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	var p problem.Problem
	switch {
	case resp.StatusCode < 300:
		return read(resp.Body)
	case json.NewDecoder(io.LimitReader(resp.Body, maxControlResponse)).Decode(&p) == nil && p.Code != "":
		p.Code, p.Detail = problem.Code(terminal.Safe(string(p.Code))), terminal.Safe(p.Detail)
		return &p
	case c.IsAdmin:
		return fmt.Errorf("%s answered %d, and is not a sidecar's admin API", c.Address, resp.StatusCode)
	}
	return fmt.Errorf("the server at %s answered %d, and is not a sidecar", c.Address, resp.StatusCode)
}

// escapeSegment also escapes dots, so that an id such as ".." stays one path segment.
func escapeSegment(id string) string { return strings.ReplaceAll(wire.Escape(id), ".", "%2E") }

// IsRefusal reports whether err is the sidecar's refusal with this code.
func IsRefusal(err error, code problem.Code) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && p.Code == code
}

// IsDialError reports whether no connection was made, which means that nothing was sent.
func IsDialError(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}

// DialAddress turns a listen address into one to connect to. loopback replaces a wildcard host.
func DialAddress(address, loopback string) string {
	host, port, err := net.SplitHostPort(address)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort(loopback, port)
	}
	return address
}
