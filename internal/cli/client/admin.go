package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// Path builds a path of the admin API from unescaped segments.
func Path(segments ...string) string {
	path := "/v1"
	for _, s := range segments {
		path += "/" + escapeSegment(s)
	}
	return path
}

// Get reads a value from the admin API.
func Get[T any](ctx context.Context, c Client, target string) (value T, err error) {
	err = c.Download(ctx, target, c.decodeInto(&value))
	return value, err
}

// Post sends body to the admin API as JSON, and decodes the response.
func Post[T any](ctx context.Context, c Client, target string, body any) (value T, err error) {
	content, err := json.Marshal(body)
	if err == nil {
		err = c.call(ctx, http.MethodPost, target, content, c.decodeInto(&value))
	}
	return value, err
}

// Download passes the body of a successful GET to read.
func (c Client) Download(ctx context.Context, target string, read func(io.Reader) error) error {
	return c.call(ctx, http.MethodGet, target, nil, read)
}

func (c Client) decodeInto(value any) func(io.Reader) error {
	return func(r io.Reader) error {
		content, err := io.ReadAll(r)
		if err == nil && json.Unmarshal(content, value) != nil {
			err = fmt.Errorf("%s is not a sidecar's admin API", c.Address)
		}
		return err
	}
}

// Effects lists at most limit effects.
func (c Client) Effects(ctx context.Context, query url.Values, limit int) (admin.EffectPage, error) {
	all, next, err := list(ctx, c, "effects", query, limit, func(p admin.EffectPage) ([]admin.Effect, *string) { return p.Effects, p.Next })
	return admin.EffectPage{Effects: all, Next: next}, err
}

// Runs lists at most limit runs.
func (c Client) Runs(ctx context.Context, query url.Values, limit int) (admin.RunPage, error) {
	all, next, err := list(ctx, c, "runs", query, limit, func(p admin.RunPage) ([]admin.Run, *string) { return p.Runs, p.Next })
	return admin.RunPage{Runs: all, Next: next}, err
}

// AwaitRun reads a run until it is no longer being undone or committed, or until the deadline.
func (c Client) AwaitRun(ctx context.Context, id string, deadline time.Time) (admin.RunDetail, error) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		run, err := Get[admin.RunDetail](ctx, c, Path("runs", id))
		if err != nil || !run.State.IsWorking() || time.Now().After(deadline) {
			return run, err
		}
	}
}

// list follows the cursor until it has limit items, or all of them. split returns a page's items and its cursor.
func list[Page, T any](ctx context.Context, c Client, name string, query url.Values, limit int, split func(Page) ([]T, *string)) ([]T, *string, error) {
	for all := []T{}; ; {
		query.Set("limit", strconv.Itoa(min(limit-len(all), admin.MaxLimit)))
		page, err := Get[Page](ctx, c, Path(name)+"?"+query.Encode())
		items, next := split(page)
		all = append(all, items...)
		if err != nil || next == nil || len(all) >= limit {
			return all, next, err
		}
		query.Set("cursor", *next)
	}
}

// ConsoleLink signs one browser in to the console.
type ConsoleLink struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ConsoleLink puts a ticket in the URL's fragment, which a browser sends neither to a server nor in a Referer.
func (c Client) ConsoleLink(ctx context.Context, by string) (ConsoleLink, error) {
	ticket, err := Post[admin.IssuedToken](ctx, c, Path("console", "tickets"), admin.TicketRequest{By: by})
	return ConsoleLink{"http://" + DialAddress(c.Address, "localhost") + "/#ticket=" + url.QueryEscape(ticket.Token), ticket.ExpiresAt}, err
}
