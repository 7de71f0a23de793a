//go:build integration

package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
)

// openaiConfig leaves chat completions on no route, and guards responses.
const openaiConfig = `
upstreams:
  model:
    url: https://model.test/v1
    dial: %s
    tls: {ca: %q}
routes:
  - {name: respond, match: POST /responses}
`

// openaiStandIn streams the words, each only once the last has been printed by the SDK's caller.
func openaiStandIn(words []string, printed <-chan struct{}, calls *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		calls.Add(1)
		event := `data: {"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":%q}}]}` + "\n\n"
		if r.URL.Path == "/v1/responses" {
			event = "event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","delta":%q}` + "\n\n"
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, word := range words {
			_, _ = fmt.Fprintf(w, event, word)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-printed:
			case <-r.Context().Done():
				return
			}
		}
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	}
}

func TestTheOpenAISDKGetsEachPieceAsItIsSent(t *testing.T) {
	t.Parallel()
	issuerDir := t.TempDir()
	issuer, err := ca.Open(issuerDir)
	check(t, err)
	certificate, err := issuer.Leaf("model.test")
	check(t, err)
	words, printed, calls := []string{"Once", "and", "only", "once", "✓"}, make(chan struct{}), new(atomic.Int32)
	server := httptest.NewUnstartedServer(openaiStandIn(words, printed, calls))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
	server.StartTLS()
	t.Cleanup(server.Close)

	script, err := filepath.Abs("testdata/openai_stream.py")
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // it ends the stall that a held piece causes
	defer cancel()
	s := testbed.New(t, fmt.Sprintf(openaiConfig, server.Listener.Addr(), filepath.Join(issuerDir, "ca.pem")))
	cmd := exec.CommandContext(ctx, testbed.Binary(), "run", "--", python(t), script)
	var messages bytes.Buffer
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = s.Dir, &messages, time.Second
	cmd.Env = launch.Environ("OPENAI_BASE_URL=https://model.test/v1", "OPENAI_API_KEY=sk-test", "PYTHONUTF8=1")
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())

	var got, want []string
	for lines := bufio.NewScanner(out); lines.Scan(); {
		got = append(got, lines.Text())
		if !strings.HasPrefix(lines.Text(), "replayed") {
			select {
			case printed <- struct{}{}:
			case <-ctx.Done():
			}
		}
	}
	for _, outcome := range []string{"passed", "passed", "executed", "replayed"} {
		for _, word := range words {
			want = append(want, outcome+" "+word)
		}
	}
	if err := cmd.Wait(); err != nil || fmt.Sprint(got) != fmt.Sprint(want) || calls.Load() != 3 {
		t.Errorf("after %d calls upstream, the program printed %q, want %q (error: %v)\n%s", calls.Load(), got, want, err, &messages)
	}
}
