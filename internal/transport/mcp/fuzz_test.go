package mcp

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// A lenient server finds no tool call that we do not, what we write is JSON, and a stream reads the same in any pieces.
func FuzzMessagesAndEvents(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":1.0,"method":"tools/call","params":{"name":"a","arguments":{"b":1},"_meta":{"idempotency-sidecar/run":"r"}}}`))
	f.Add([]byte(`[{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"x"}},{"jsonrpc":"2.0","id":2,"error":{"code":-32700}}]`))
	f.Add([]byte("\ufeff: hi\r\rid: 1\nretry: 5\ndata: {}\r\n\r\nevent: message\ndata: {\"jsonrpc\":\"2.0\",\ndata:\"id\":1,\"result\":{\"task\":{}}}\n\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		messages, _, fault := Parse(content)
		if fault != nil && !json.Valid(fault.Answer()) {
			t.Fatalf("the error is %s", fault.Answer())
		}
		for _, m := range messages {
			checkMessage(t, m, content)
		}
		if whole, bytewise := eventsOf(bytes.NewReader(content)), eventsOf(iotest.OneByteReader(bytes.NewReader(content))); !slices.Equal(whole, bytewise) {
			t.Fatalf("the events are %q, and byte by byte %q", whole, bytewise)
		}
	})
}

func checkMessage(t *testing.T, m *Message, stored []byte) {
	var lenient struct {
		Method string
		Params struct{ Name string }
	}
	if _ = json.Unmarshal(m.Raw, &lenient); lenient.Method == "tools/call" && (m.Tool == "" || lenient.Params.Name != m.Tool) {
		t.Fatalf("a server could call %q, and we see %q", lenient.Params.Name, m.Tool)
	}
	var written [][]byte
	if m.IsResponse() {
		body, _ := io.ReadAll((&reply{message: m}).answer().Body)
		written = append(written, body)
	} else if m.Tool != "" {
		written = append(written, m.outgoing([]byte(`{"marked":1}`)), m.Answer(&wire.Response{Status: 200, Body: stored}, ResultMeta{Outcome: "replayed", Note: ReplayNote("e", nil)}))
	}
	for _, out := range written {
		if !json.Valid(OneLine(out)) {
			t.Fatalf("we would write %s", out)
		}
	}
}

func eventsOf(r io.Reader) (seen []string) {
	stream := new(eventStream)
	if response, _ := stream.read(r, func(message []byte) { seen = append(seen, string(message)) }); response != nil {
		seen = append(seen, string(response.Raw))
	}
	return append(seen, stream.lastID)
}
