package autostart

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	answerLimit = 30 * time.Second
	maxAnswer   = 64 << 20
)

// Client makes the calls under /_sidecar on a listen address.
type Client struct {
	Address, Token string
}

// Upstream is a service whose calls the sidecar looks into.
type Upstream struct {
	Name, Scheme, Host string
	Port               int
}

// Setup is what a running sidecar guards, and how.
type Setup struct {
	Upstreams []Upstream
	Mode      string
	// Stale is true while it serves an older config, because it refused the file as it is now.
	Stale bool
	// OtherConfig is true if its file differs from the one that was asked about.
	OtherConfig bool `json:"other_config"`
	// Tape is true if it answers from one.
	Tape bool
}

// Count is how many calls of one sort have come.
type Count struct {
	Kind, Name, Outcome, Code, Would string
	Count                            int
	// Profiled names the upstream of an unguarded write, if that upstream uses a profile.
	Profiled string `json:"profiled_upstream"`
}

// Tally is the calls of one proxy user name.
type Tally struct {
	Calls []Count
	// UnderWay is the guarded calls that have no answer yet, and so are not in Calls.
	UnderWay int `json:"under_way"`
}

// Address is the upstream's host and port.
func (u Upstream) Address() string {
	return net.JoinHostPort(strings.Trim(u.Host, "[]"), strconv.Itoa(u.Port))
}

// CA is the certificate of the sidecar's authority, as PEM.
func (c Client) CA(ctx context.Context) ([]byte, error) {
	content, err := c.call(ctx, http.MethodGet, "ca")
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(content)
	if block == nil || block.Type != "CERTIFICATE" {
		return nil, fmt.Errorf("what answers at %s is not a sidecar", c.Address)
	}
	return pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}), nil
}

// Alive is nil if the sidecar answers.
func (c Client) Alive(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodGet, "healthz")
	return err
}

// Ready is nil if the sidecar can write its ledger.
func (c Client) Ready(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodGet, "readyz")
	return err
}

// Setup asks what the sidecar guards, and whether its config is the file with this digest.
func (c Client) Setup(ctx context.Context, digest string) (Setup, error) {
	return ask[Setup](ctx, c, http.MethodGet, "upstreams?config="+digest)
}

// Tally counts what has come with this proxy user name, or with none, since the sidecar started.
func (c Client) Tally(ctx context.Context, user string) (Tally, error) {
	path := "tally"
	if user != "" {
		path += "?user=" + wire.Escape(user)
	}
	return ask[Tally](ctx, c, http.MethodGet, path)
}

// Run reads a run.
func (c Client) Run(ctx context.Context, id string) (compensation.Report, error) {
	return ask[compensation.Report](ctx, c, http.MethodGet, runPath(id))
}

// End commits or aborts a run, as verb says. It does not wait for an unwinding.
func (c Client) End(ctx context.Context, id, verb string) (compensation.Report, error) {
	return ask[compensation.Report](ctx, c, http.MethodPost, runPath(id)+"/"+url.PathEscape(verb))
}

// runPath escapes dots too, or a run named ".." would be read as a step up.
func runPath(id string) string { return "runs/" + strings.ReplaceAll(wire.Escape(id), ".", "%2E") }

func ask[T any](ctx context.Context, c Client, method, path string) (value T, err error) {
	content, err := c.call(ctx, method, path)
	if err == nil && json.Unmarshal(content, &value) != nil {
		err = fmt.Errorf("what answers at %s is not a sidecar", c.Address)
	}
	return value, err
}

// call gives a refusal as a *problem.Problem.
func (c Client) call(ctx context.Context, method, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+"/_sidecar/"+path, nil)
	if err != nil {
		return nil, err
	}
	if c.Token != "" {
		req.Header.Set("Sidecar-Token", c.Token)
	}
	// A bare transport takes no proxy from the environment, and follows no redirect.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	content, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil || resp.StatusCode < 300 {
		return content, err
	}
	if p := new(problem.Problem); json.Unmarshal(content, p) == nil && p.Code != "" {
		return nil, p
	}
	return nil, fmt.Errorf("what answers at %s, with %d, is not a sidecar", c.Address, resp.StatusCode)
}

// Reachable turns an address to listen on into one to connect to.
func Reachable(address string) string {
	host, port, err := net.SplitHostPort(address)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}
