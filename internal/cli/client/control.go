package client

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	controlTimeout     = 30 * time.Second
	maxControlResponse = 64 << 20
)

// Upstream is a service whose calls the sidecar inspects.
type Upstream struct {
	Name, Scheme, Host string
	Port               int
}

// Setup is what a running sidecar guards, and how.
type Setup struct {
	Upstreams []Upstream
	Mode      string
	// Stale is true if the sidecar refused the current config file, and still serves an older one.
	Stale bool
	// OtherConfig is true if the sidecar's config file differs from the caller's.
	OtherConfig bool `json:"other_config"`
	// Tape is true if the sidecar answers from a tape.
	Tape bool
}

// Count is the number of calls that agree in all the other fields.
type Count struct {
	Kind, Name, Outcome, Code, Would string
	Count                            int
	// Profiled names the upstream of an unguarded write, if that upstream uses a profile.
	Profiled string `json:"profiled_upstream"`
	// DuplicateOf is the effect that a possible duplicate is like. It may be left out.
	DuplicateOf string `json:"duplicate_of"`
}

// Tally counts the calls of one proxy user name.
type Tally struct {
	Calls []Count
	// InFlight counts the guarded calls that have no response yet. They are not in Calls.
	InFlight int `json:"under_way"`
}

// Address is the upstream's host and port.
func (u Upstream) Address() string {
	return net.JoinHostPort(strings.Trim(u.Host, "[]"), strconv.Itoa(u.Port))
}

// CA returns the certificate of the sidecar's certificate authority, as PEM.
func (c Client) CA(ctx context.Context) ([]byte, error) {
	content, err := c.control(ctx, http.MethodGet, "ca")
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(content)
	if block == nil || block.Type != "CERTIFICATE" {
		return nil, fmt.Errorf("the server at %s is not a sidecar", c.Address)
	}
	return pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}), nil
}

// Probe returns nil if the sidecar passes a check: "healthz" that it needs no restart, or "readyz" that it can write its ledger.
func (c Client) Probe(ctx context.Context, check string) error {
	_, err := c.control(ctx, http.MethodGet, check)
	return err
}

// Setup asks what the sidecar guards, and whether its config is the file with this digest.
func (c Client) Setup(ctx context.Context, digest string) (Setup, error) {
	return controlJSON[Setup](ctx, c, http.MethodGet, "upstreams?config="+digest)
}

// Tally counts the calls since the sidecar started that had this proxy user name, or none if user is empty.
func (c Client) Tally(ctx context.Context, user string) (Tally, error) {
	path := "tally"
	if user != "" {
		path += "?user=" + wire.Escape(user)
	}
	return controlJSON[Tally](ctx, c, http.MethodGet, path)
}

// Run reads a run.
func (c Client) Run(ctx context.Context, id string) (compensation.Report, error) {
	return controlJSON[compensation.Report](ctx, c, http.MethodGet, "runs/"+escapeSegment(id))
}

// EndRun commits or aborts a run, as verb says. It does not wait for the undos.
func (c Client) EndRun(ctx context.Context, id, verb string) (compensation.Report, error) {
	return controlJSON[compensation.Report](ctx, c, http.MethodPost, "runs/"+escapeSegment(id)+"/"+verb)
}

func controlJSON[T any](ctx context.Context, c Client, method, path string) (value T, err error) {
	content, err := c.control(ctx, method, path)
	if err == nil && json.Unmarshal(content, &value) != nil {
		err = fmt.Errorf("the server at %s is not a sidecar", c.Address)
	}
	return value, err
}

// control calls the control API, and returns the body of its response.
func (c Client) control(ctx context.Context, method, path string) (content []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	err = c.call(ctx, method, "/_sidecar/"+path, nil, func(r io.Reader) error {
		content, err = io.ReadAll(io.LimitReader(r, maxControlResponse))
		return err
	})
	return content, err
}
