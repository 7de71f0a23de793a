// Package adminclient is the command line's side of the admin API: a client, and its answers laid out for a person.
package adminclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Client calls one sidecar's admin API.
type Client struct {
	Address, Token string
}

// Path joins segments below /v1, so that no id can be read as more than one.
func Path(segments ...string) string {
	path := "/v1"
	for _, s := range segments {
		if s = url.PathEscape(s); strings.Trim(s, ".") == "" {
			s = strings.ReplaceAll(s, ".", "%2E")
		}
		path += "/" + s
	}
	return path
}

// Get reads path into the value.
func (c Client) Get(ctx context.Context, path string, query url.Values, into any) error {
	return c.call(ctx, http.MethodGet, path, query, nil, into)
}

// Post sends body as JSON, and reads the answer into the value.
func (c Client) Post(ctx context.Context, path string, query url.Values, body, into any) error {
	content, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return c.call(ctx, http.MethodPost, path, query, content, into)
}

// ErrNoSidecar says that nothing answers at the address.
var ErrNoSidecar = errors.New("no sidecar answers")

func (c Client) call(ctx context.Context, method, path string, query url.Values, body []byte, into any) error {
	return c.exchange(ctx, method, path, query, body, func(r io.Reader) error {
		content, err := io.ReadAll(r)
		if err == nil && json.Unmarshal(content, into) != nil {
			err = fmt.Errorf("%s is not a sidecar's admin API", c.Address)
		}
		return err
	})
}

// Download hands the body of a successful answer to read.
func (c Client) Download(ctx context.Context, path string, read func(io.Reader) error) error {
	return c.exchange(ctx, http.MethodGet, path, nil, nil, read)
}

func (c Client) exchange(ctx context.Context, method, path string, query url.Values, body []byte, read func(io.Reader) error) error {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+path+"?"+query.Encode(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+c.Token)
	req.Header.Set("Content-Type", "application/json")
	// A bare transport takes no proxy from the environment, follows no redirect, and repeats nothing.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%w at %s; start one with `sidecar serve`, or give its --config or --admin-listen: %w", ErrNoSidecar, c.Address, err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode < 300 {
		return read(resp.Body)
	}
	var p problem.Problem
	if json.NewDecoder(resp.Body).Decode(&p) == nil && p.Code != "" {
		return errors.New(terminal.Safe(p.Error()))
	}
	return fmt.Errorf("%s answered %d, and is not a sidecar's admin API", c.Address, resp.StatusCode)
}

// Effects follows the cursor until it has limit effects, or all.
func (c Client) Effects(ctx context.Context, query url.Values, limit int) (all admin.EffectPage, err error) {
	all.Effects, all.Next, err = pages(query, limit, func() ([]admin.Effect, *string, error) {
		var page admin.EffectPage
		err := c.Get(ctx, Path("effects"), query, &page)
		return page.Effects, page.Next, err
	})
	return all, err
}

// Runs follows the cursor until it has limit runs, or all.
func (c Client) Runs(ctx context.Context, query url.Values, limit int) (all admin.RunPage, err error) {
	all.Runs, all.Next, err = pages(query, limit, func() ([]admin.Run, *string, error) {
		var page admin.RunPage
		err := c.Get(ctx, Path("runs"), query, &page)
		return page.Runs, page.Next, err
	})
	return all, err
}

func pages[T any](query url.Values, limit int, get func() ([]T, *string, error)) ([]T, *string, error) {
	for all := []T{}; ; {
		query.Set("limit", strconv.Itoa(min(limit-len(all), admin.MaxLimit)))
		items, next, err := get()
		if all = append(all, items...); err != nil || next == nil || len(all) >= limit {
			return all, next, err
		}
		query.Set("cursor", *next)
	}
}
