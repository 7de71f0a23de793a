//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// slackStandIn is one channel. Its first post fails with fault, having been made or not.
type slackStandIn struct {
	fault      string
	madeAnyway bool

	mu              sync.Mutex
	posts           int
	made            []map[string]any
	deleted, others []string
}

func (s *slackStandIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := map[string]any{"ok": true}
	switch r.Header.Get("Authorization") + " " + r.Host + r.URL.Path {
	case "Bearer xoxb-test slack.com/api/chat.postMessage":
		s.posts++
		message := map[string]any{"ts": fmt.Sprint("100.", s.posts), "bot_id": "B1"}
		if err := json.NewDecoder(r.Body).Decode(&message); err != nil {
			s.others = append(s.others, err.Error())
		}
		if s.posts > 1 || s.madeAnyway {
			s.made = append(s.made, message)
		}
		if answer["channel"], answer["ts"] = message["channel"], message["ts"]; s.posts == 1 {
			answer = map[string]any{"ok": false, "error": s.fault}
		}
	case "Bearer xoxb-test slack.com/api/conversations.history":
		answer["messages"], answer["has_more"] = s.made, false
	case "Bearer xoxb-test slack.com/api/chat.delete":
		s.deleted = append(s.deleted, r.FormValue("channel")+"/"+r.FormValue("ts"))
	default:
		s.others = append(s.others, r.URL.Path)
	}
	body, _ := json.Marshal(answer) // it was decoded from JSON
	testbed.Reply(w, http.StatusOK, string(body))
}

func TestSlackSDKAndOkFalse(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		fault      string
		madeAnyway bool
		posts      int
		printed    string
	}{
		{"not_in_channel", false, 2, "not_in_channel 100.2 100.2"}, // a rejection, so the retry is sent
		{"internal_error", true, 1, "internal_error 100.1 100.1"},  // unknown, so the retry looks it up
	} {
		t.Run(c.fault, func(t *testing.T) {
			slack := &slackStandIn{fault: c.fault, madeAnyway: c.madeAnyway}
			end := runPython(t, behindVendorNames(t, slack, vendorHost{"slack", "profile: slack"}), "--undo-on-failure", vendorScript(t, "slack_agent.py"))
			slack.mu.Lock()
			defer slack.mu.Unlock()
			if strings.Join(end.printed, " ") != c.printed || slack.posts != c.posts || len(slack.made) != 1 || slack.others != nil {
				t.Fatalf("the agent ended as %+v, and Slack has %+v; want %s after %d posts", end, slack, c.printed, c.posts)
			}
			if !slices.Equal(slack.deleted, []string{"C123/" + end.printed[2]}) {
				t.Errorf("the abort deleted %q, want the one message", slack.deleted)
			}
		})
	}
}
