//go:build unix

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestALogThatNobodyReadsHoldsNothingUp(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, api.Config("routes: [{name: order, match: POST /orders, undo: {request: DELETE /orders/1}}]"))
	reader, writer, err := os.Pipe()
	startMust(t, err)
	defer func() { _, _ = reader.Close(), writer.Close() }()
	cmd := exec.CommandContext(t.Context(), testbed.Binary(), "serve")
	cmd.Dir, cmd.Env, cmd.Stderr = s.Dir, launch.Environ(), writer
	startMust(t, cmd.Start())
	defer time.AfterFunc(3*time.Minute, func() { _ = cmd.Process.Kill() }).Stop() // it only ends a test that would hang
	var ready struct{ Listen, Admin string }
	startMust(t, json.NewDecoder(bufio.NewReader(reader)).Decode(&ready))

	const calls = 100 // their lines are more than a pipe holds
	for n := range calls {
		testbed.Send(t.Context(), nil, "POST", "http://"+ready.Listen+"/api/orders", `{}`, "Sidecar-Run", fmt.Sprint(n), "Sidecar-Step", strings.Repeat("s", 1000)).Is(t, http.StatusCreated, "executed")
	}
	testbed.Send(t.Context(), nil, "POST", "http://"+ready.Listen+"/_sidecar/runs/0/abort?wait=60s", "").Is(t, http.StatusOK, "")
	if metrics := testbed.Send(t.Context(), nil, "GET", "http://"+ready.Admin+"/metrics", ""); !strings.Contains(metrics.Body, "sidecar_log_dropped_lines_total 0") {
		t.Errorf("the metrics do not count dropped lines:\n%s", metrics.Body)
	}
	startMust(t, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil || len(api.Seen("POST")) != calls || len(api.Seen("DELETE")) != 1 {
		t.Errorf("the sidecar ended with %v, and the upstream saw %d requests", err, len(api.Seen("")))
	}
}

func TestATracingVariableThatCannotBeFollowedOnlyWarns(t *testing.T) {
	for _, setting := range []string{"OTEL_TRACES_EXPORTER=console", "OTEL_TRACES_EXPORTER=OTLP", "OTEL_EXPORTER_OTLP_PROTOCOL=http/json", "OTEL_RESOURCE_ATTRIBUTES=a=b,"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			collector := testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
			s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(uneditedRoutes))
			s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_BSP_SCHEDULE_DELAY=20", setting}
			s.Serve()
			s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
			name, value, _ := strings.Cut(setting, "=")
			if warned := strings.Contains(s.Log(), name); warned == (value == "OTLP") {
				t.Errorf("the log names the variable: %t", warned)
			}
			if value != "console" {
				testbed.Eventually(t, "spans arrive", func() bool { return len(collector.Seen("POST /v1/traces")) > 0 })
			}
		})
	}
}

func TestAThousandRoutesKeepTheirMetrics(t *testing.T) {
	t.Parallel()
	var routes strings.Builder
	for n := range 1001 {
		fmt.Fprintf(&routes, "  - {name: r%d, match: POST /r%[1]d}\n", n)
	}
	s := testbed.Start(t, testbed.NewUpstream(t, testbed.Created).Config("routes:\n"+routes.String()))
	s.Call("POST", "/api/r1000", `{}`).Is(t, http.StatusCreated, "executed")
	metrics := testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/metrics", "").Body
	if strings.Contains(metrics, "overflow") || !strings.Contains(metrics, `outcome="executed",route="r1000"} 1`) {
		t.Error("the last route's calls are not counted under its labels")
	}
}
