package adminclient

import (
	"context"
	"net"
	"net/url"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// Link signs one browser in to the console.
type Link struct {
	URL       string    `json:"url"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Link puts a ticket in the fragment, which a browser sends to no server and in no Referer.
func (c Client) Link(ctx context.Context, by string) (Link, error) {
	var ticket admin.Pass
	if err := c.Post(ctx, Path("console", "tickets"), nil, admin.Visitor{By: by}, &ticket); err != nil {
		return Link{}, err
	}
	address := c.Address
	if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		address = net.JoinHostPort("localhost", port)
	}
	return Link{URL: "http://" + address + "/#ticket=" + url.QueryEscape(ticket.Token), ExpiresAt: ticket.ExpiresAt}, nil
}
