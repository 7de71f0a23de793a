package mcpbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	attachPause = 200 * time.Millisecond
	// attachPatience is how long a call waits for a sidecar that is restarting.
	attachPatience = 5 * time.Second
)

// request sends a request to the sidecar in this bridge's name.
func (b *bridge) request(ctx context.Context, method, path string, body []byte, header ...string) (*http.Response, error) {
	return b.sidecar.Load().Do(ctx, method, path, body, append(header, mcp.HeaderBridge, b.name, wire.HeaderServer, b.place)...)
}

// refusalIn reads a problem or a JSON-RPC error.
func refusalIn(resp *http.Response) *problem.Problem {
	var said struct {
		problem.Problem
		Error struct{ Message string }
	}
	_ = json.NewDecoder(resp.Body).Decode(&said) // any other body leaves only the status to report
	if said.Code != "" {
		return problem.New(said.Code, "%s", said.Detail)
	}
	return problem.New(problem.BadRequest, "The sidecar answered %d. %s", resp.StatusCode, said.Error.Message)
}

func (b *bridge) attach(ctx context.Context) (io.ReadWriteCloser, error) {
	sidecar, err := b.Find(ctx)
	if err != nil {
		return nil, err
	}
	b.sidecar.Store(&sidecar)
	ctx, cancel := context.WithTimeout(ctx, attachPatience)
	defer cancel()
	resp, err := b.request(ctx, http.MethodGet, "/_sidecar/mcp/"+wire.Escape(b.Upstream), nil, "Connection", "Upgrade", "Upgrade", mcp.Protocol)
	if err != nil {
		return nil, fmt.Errorf("no sidecar answers at %s; start one with `sidecar serve`, or give its --config: %w", sidecar.Address, err)
	}
	conn, switched := resp.Body.(io.ReadWriteCloser)
	if resp.StatusCode != http.StatusSwitchingProtocols || !switched {
		return nil, errors.Join(refusalIn(resp), resp.Body.Close())
	}
	return conn, nil
}

// stayAttached serves the sidecar's requests, and finds it again after a restart.
func (b *bridge) stayAttached(ctx context.Context, conn io.ReadWriteCloser) {
	for ctx.Err() == nil {
		if conn != nil {
			b.serveFrames(ctx, conn)
		}
		time.Sleep(attachPause)
		if ctx.Err() == nil {
			conn, _ = b.attach(ctx) // each call says that it is away
		}
	}
}

func (b *bridge) serveFrames(ctx context.Context, conn io.ReadWriteCloser) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	out := &lines{to: conn}
	mcp.Frames(conn, func(f mcp.Frame) {
		if f.Number == 0 {
			b.attached.Store(true)
			return
		}
		go b.server.carry(f, func(answer mcp.Frame) {
			line, _ := json.Marshal(answer) // it is plain data
			_, _ = out.write(line)          // if it is lost, the sidecar says that the outcome is unknown
		})
	})
	b.attached.Store(false)
	_ = conn.Close()
}

func (b *bridge) awaitAttached() bool {
	for deadline := time.Now().Add(attachPatience); !b.attached.Load(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// ask gives the client's answer, or nil if the line is to go to the server as it is.
func (b *bridge) ask(line []byte, messages []*mcp.Message, batch bool) []byte {
	refuse := func(p *problem.Problem, outcome string) []byte {
		if batch {
			return mcp.RefuseBatch(messages, p)
		}
		return messages[0].Refuse(p, outcome)
	}
	away := problem.New(problem.NotSent, "The sidecar is not running, so nothing was sent.")
	if !b.awaitAttached() {
		return refuse(away, "rejected")
	}
	resp, err := b.request(context.Background(), http.MethodPost, "/"+wire.Escape(b.Upstream), line, wire.HeaderRun, b.Run)
	if client.IsDialError(err) {
		return refuse(away, "rejected")
	}
	var answer []byte
	if err == nil {
		defer func() { _ = resp.Body.Close() }()
		if resp.StatusCode == http.StatusNoContent {
			return nil
		} else if resp.StatusCode != http.StatusOK {
			return refuse(refusalIn(resp), "refused")
		}
		answer, err = io.ReadAll(resp.Body)
	}
	if err != nil {
		p := problem.New(problem.OutcomeUnknown, "The sidecar stopped during this call, which may or may not have taken effect.")
		p.RetryAfter = time.Second
		return refuse(p, "unknown")
	}
	return answer
}
