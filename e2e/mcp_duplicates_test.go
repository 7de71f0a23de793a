package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	firstItem    = "A large box of blue pens for the front office"
	rewordedItem = "For the front office, a large box of blue pens"
)

func toolEffect(r *mcp.CallToolResult) string {
	effect, _ := r.Meta["idempotency-sidecar/effect"].(string)
	return effect
}

func modelReads(t *testing.T, content mcp.Content, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := content.(*mcp.TextContent).Text; !strings.Contains(text, part) {
			t.Errorf("the model reads %q, which lacks %q", text, part)
		}
	}
}

func TestARewordedToolCallInARunIsRefusedAndTheModelLearnsWhatWasDone(t *testing.T) {
	eachToolWay(t, toolWays[:4], toolRoute, func(t *testing.T, b toolBed) {
		s := b.connect()
		first := toolEffect(b.order(s, firstItem, "executed"))
		refused := b.order(s, rewordedItem, "refused possible-duplicate")
		modelReads(t, refused.Content[0], "place_order was already carried out", "sidecar effects repeat "+first,
			fmt.Sprintf("- body.item was %q and is now %q (reworded)", firstItem, rewordedItem), `The earlier call's result: {"id":1}`)
		b.did("order " + firstItem)

		for _, item := range []string{firstItem, rewordedItem} {
			b.call(s, "place_order", fmt.Sprintf(`{"item":%q}`, item), "executed") // outside a run, a call names no attempt
		}
		b.did("order "+firstItem, "order "+firstItem, "order "+rewordedItem)
	})
}

func TestEachCallThroughABridgeWithARunIsItsOwnAttempt(t *testing.T) {
	eachToolWay(t, toolWays[:2], toolRoute, func(t *testing.T, b toolBed) {
		bridge := b.bridge()
		bridge.Env = append(bridge.Env, "SIDECAR_RUN=r")
		s, err := b.log.Connect(t.Context(), &mcp.CommandTransport{Command: bridge}, b.revision)
		startMust(t, err)
		b.call(s, "place_order", fmt.Sprintf(`{"item":%q}`, firstItem), "executed")
		b.call(s, "place_order", fmt.Sprintf(`{"item":%q}`, rewordedItem), "refused possible-duplicate")
		startMust(t, s.Close())
		b.did("order " + firstItem)
		if summary := summaryOf(t, b.Sidecar, "r"); !strings.Contains(summary, fmt.Sprintf("1. Tool place_order (item=%q): done", firstItem)) {
			t.Errorf("the summary is %s", summary)
		}
	})
}

func TestAToolCallsMetaNamesItsScopeAttemptAndRepeat(t *testing.T) {
	eachToolWay(t, toolWays[1:3], toolRoute, func(t *testing.T, b toolBed) {
		s := b.connect()
		first := toolEffect(b.order(s, firstItem, "executed", "step", "1", "scope", "a"))
		b.order(s, firstItem, "replayed", "step", "2", "scope", "a")
		b.order(s, firstItem, "executed", "scope", "a", "repeat", first)
		b.order(s, firstItem, "replayed", "scope", "a", "repeat", first)
		b.order(s, firstItem, "executed", "scope", "b", "attempt", "one")
		b.order(s, rewordedItem, "refused possible-duplicate", "scope", "b", "attempt", "two")
		b.order(s, rewordedItem, "executed", "scope", "b", "attempt", "one")

		for _, name := range []string{"idempotency-sidecar/scope", "idempotency-sidecar/attempt", "idempotency-sidecar/repeat"} {
			for _, value := range []any{7, "", strings.Repeat("x", 2000)} {
				result, err := s.CallTool(t.Context(), &mcp.CallToolParams{
					Name: "place_order", Arguments: json.RawMessage(`{"item":"ink"}`), Meta: mcp.Meta{"idempotency-sidecar/run": "r", name: value},
				})
				startMust(t, err)
				modelReads(t, result.Content[0], "bad-request", name)
			}
		}
		modelReads(t, b.order(s, "ink", "refused bad-request", "repeat", "yes").Content[0], "idempotency-sidecar/repeat")
		b.did("order "+firstItem, "order "+firstItem, "order "+firstItem, "order "+rewordedItem)
	})
}

func TestAReplayedToolResultSaysSoAndNamesWhatWasNotUsed(t *testing.T) {
	settings := toolRoute + "    key: [request.body.ref]\n    on_change: replay\n  - {name: find, match: tool find_order, read: true}\n"
	eachToolWay(t, toolWays[:4], settings, func(t *testing.T, b toolBed) {
		s := b.connect()
		first := b.call(s, "place_order", `{"item":"pen","ref":"7"}`, "executed", "run", "r")
		for item, changed := range map[string]bool{"pen": false, "ink": true} {
			again := b.call(s, "place_order", fmt.Sprintf(`{"item":%q,"ref":"7"}`, item), "replayed", "run", "r")
			if len(first.Content) != 1 || len(again.Content) != 2 || again.IsError || toolText(again) != toolText(first) || fmt.Sprint(again.StructuredContent) != "map[id:1]" {
				t.Fatalf("the replay is %+v, after %+v", again, first)
			}
			modelReads(t, again.Content[1], "did not carry this call out again", toolEffect(first))
			if note := again.Content[1].(*mcp.TextContent).Text; strings.Contains(note, "differs from the earlier one in body.item.") != changed {
				t.Errorf("for %s the note is %q", item, note)
			}
		}
		b.call(s, "find_order", `{"item":"pen"}`, "executed", "run", "r")
		if read := b.call(s, "find_order", `{"item":"pen"}`, "replayed", "run", "r"); len(read.Content) != 1 {
			t.Errorf("a recorded read is replayed as %+v", read)
		}
		b.did("order pen 7")
	})
}
