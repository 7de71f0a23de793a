//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// startPages puts Jaeger's own web pages in front of j's API, and returns their address. A Jaeger that is built from
// source has no pages, so they come from a packaged release, which is too old to take OTLP itself.
func (j jaeger) startPages(t *testing.T) string {
	t.Helper()
	address, err := launch.FreeAddress()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), program(t, "jaeger-query"), "--log-level=error",
		"--query.http-server.host-port="+address, "--query.grpc-server.host-port=127.0.0.1:0", "--admin.http.host-port=127.0.0.1:0")
	cmd.Stderr, cmd.Env = t.Output(), []string{"SPAN_STORAGE_TYPE=memory", "JAEGER_DISABLED=true"}
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	testbed.Eventually(t, "Jaeger's pages are served", func() bool {
		return testbed.Send(t.Context(), nil, "GET", "http://"+address, "").Status == http.StatusOK
	})
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address}))
	mux.Handle("/api/", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: j.query}))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestConsoleLinksToTheTraceInJaeger(t *testing.T) {
	t.Parallel()
	j := startJaeger(t)
	api := testbed.NewUpstream(t, testbed.Created)
	s := startConsole(t, api.Config(strings.Replace(consoleRoutes, "127.0.0.1:16686", j.startPages(t), 1)), "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+j.http, "OTEL_BSP_SCHEDULE_DELAY=50")
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	s.Call("POST", "/api/payouts", `{"amount":1}`).Is(t, http.StatusCreated, "executed")
	charge := s.Call("POST", "/api/charges", `{}`, "traceparent", "00-"+trace+"-00f067aa0ba902b7-01").Is(t, http.StatusCreated, "executed").Effect()
	testbed.Eventually(t, "Jaeger has the trace", func() bool {
		_, all := j.trace(t, trace)
		return strings.Contains(all, charge)
	})
	b := signedIn(t, s)
	b.open("http://" + s.Admin + "/#/effects/" + charge)
	link := `main a[href*="/trace/"]`
	b.awaits(link)
	evaluate[bool](b, fmt.Sprintf(`document.querySelector(%q).removeAttribute("target") ?? document.querySelector(%[1]q).click() ?? true`, link)) // the test has one tab
	b.sees("#jaeger-ui-root", trace[:7], "charge")
	if page := b.text("body"); strings.Contains(page, "payout") {
		t.Errorf("Jaeger shows another call's trace:\n%s", page)
	}
}
