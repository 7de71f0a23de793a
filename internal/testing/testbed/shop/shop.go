// Package shop is an MCP server and a client on the official Go SDK, for tests. The server deduplicates
// nothing, and writes a line to a file for each call that does something.
package shop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The revisions.
const (
	Sessions  = "2025-11-25"
	Stateless = "2026-07-28"
)

// Log is the server's file.
type Log string

// Lines gives what the server has done.
func (l Log) Lines() []string {
	content, _ := os.ReadFile(string(l))
	return strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' })
}

func (l Log) add(line string) int {
	if f, err := os.OpenFile(string(l), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		_, _ = f.WriteString(line + "\n") // the test misses it
		_ = f.Close()
	}
	return len(l.Lines())
}

type order struct {
	Item string `json:"item"`
	Ref  string `json:"ref,omitempty"`
}

type placed struct {
	ID int `json:"id"`
}

// Server acts on the name of an item: it may ask first, report progress, fail or die.
func (l Log) Server() *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1"}, nil)
	mcp.AddTool(s, &mcp.Tool{Name: "place_order"}, l.place)
	mirrored := json.RawMessage(`{"type":"object","properties":{"id":{"type":"integer","x-mcp-header":"Order"}}}`)
	mcp.AddTool(s, &mcp.Tool{Name: "cancel_order", InputSchema: mirrored}, func(_ context.Context, _ *mcp.CallToolRequest, p placed) (*mcp.CallToolResult, any, error) {
		l.add(fmt.Sprint("cancel ", p.ID))
		return &mcp.CallToolResult{}, nil, nil
	})
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	mcp.AddTool(s, &mcp.Tool{Name: "find_order", Annotations: readOnly}, func(_ context.Context, _ *mcp.CallToolRequest, o order) (*mcp.CallToolResult, placed, error) {
		for i, line := range l.Lines() {
			if line == strings.TrimSpace("order "+o.Item+" "+o.Ref) {
				return nil, placed{i + 1}, nil
			}
		}
		return nil, placed{}, nil
	})
	return s
}

func (l Log) place(ctx context.Context, req *mcp.CallToolRequest, o order) (*mcp.CallToolResult, placed, error) {
	for name := range req.Params.Meta {
		if strings.HasPrefix(name, "idempotency-sidecar") {
			l.add("saw " + name)
		}
	}
	switch {
	case o.Item == "asks" && req.Params.InputResponses == nil:
		schema := json.RawMessage(`{"type":"object","properties":{}}`)
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Sure?", RequestedSchema: schema}}, RequestState: "asked"}, placed{}, nil
	case o.Item == "sold out":
		return nil, placed{}, errors.New("sold out")
	case o.Item == "slow": // it goes on only when the client has seen its progress
		_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: 1})
		for end := time.Now().Add(time.Minute); len(l.Lines()) == 0 && time.Now().Before(end); {
			time.Sleep(5 * time.Millisecond)
		}
	case o.Item == "waits": // for another order, and gives up if it is cancelled
		for n := l.add("waiting"); len(l.Lines()) == n; time.Sleep(5 * time.Millisecond) {
			if ctx.Err() != nil {
				return nil, placed{}, ctx.Err()
			}
		}
	case o.Item == "polled" && req.Extra != nil && req.Extra.CloseSSEStream != nil:
		req.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: 20 * time.Millisecond})
	}
	id := l.add(strings.TrimSpace("order " + o.Item + " " + o.Ref))
	switch o.Item {
	case "fails":
		return nil, placed{}, errors.New("the warehouse did not answer")
	case "dies":
		os.Exit(3)
	}
	return nil, placed{id}, nil
}

// Connect gives a client that agrees to what it is asked, and writes what it is told to the log.
func (l Log) Connect(ctx context.Context, transport mcp.Transport, revision string) (*mcp.ClientSession, error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			l.add("asked")
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}, nil
		},
		ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { l.add("progress") },
	})
	session, err := client.Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	if err == nil && session.InitializeResult().ProtocolVersion != revision {
		err = errors.Join(fmt.Errorf("the server speaks %s", session.InitializeResult().ProtocolVersion), session.Close())
	}
	return session, err
}

// Main makes a test binary the server or the client, if it was started as one of these:
//
//	shop serve LOG
//	shop order REVISION RUN (URL | COMMAND...)
//
// The client orders twice, and prints each outcome and id.
func Main() {
	if len(os.Args) < 4 || os.Args[1] != "shop" {
		return
	}
	var err error
	if args := os.Args[3:]; os.Args[2] == "serve" {
		err = Log(args[0]).Server().Run(context.Background(), &mcp.StdioTransport{})
	} else {
		err = orderTwice(context.Background(), args[0], args[1], args[2:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func orderTwice(ctx context.Context, revision, run string, server []string) error {
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: server[0]}
	if len(server) > 1 {
		transport = &mcp.CommandTransport{Command: exec.CommandContext(ctx, server[0], server[1:]...)}
	}
	session, err := Log(os.DevNull).Connect(ctx, transport, revision)
	if err != nil {
		return err
	}
	for range 2 {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "place_order", Arguments: order{Item: "book"}, Meta: mcp.Meta{"idempotency-sidecar/run": run}})
		if err != nil {
			return err
		}
		fmt.Println(result.Meta["idempotency-sidecar/outcome"], result.StructuredContent.(map[string]any)["id"])
	}
	return session.Close()
}
