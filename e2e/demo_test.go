package e2e

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestTheDemoShowsHarmWithoutTheSidecarAndNoneWithIt(t *testing.T) {
	t.Parallel()
	collector := testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
	temp := t.TempDir()
	s := testbed.New(t, "not: [a config")
	// The settings of the user's own sidecar must neither stop the demo nor be used by it.
	s.Env = []string{
		"TMPDIR=" + temp, "SIDECAR_STORE_DIR=" + temp, "SIDECAR_SECRET=short", "SIDECAR_PROXY_TOKEN=token",
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "HTTP_PROXY=" + collector.URL,
	}
	out, err := s.Command("demo")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	var rows []string
	for _, row := range regexp.MustCompile(`(?m)^ +with(out)? the sidecar +(\d+ +){2,3}\w+`).FindAllString(out, -1) {
		rows = append(rows, strings.Join(strings.Fields(row), " "))
	}
	want := []string{ // frozen, bookings, mails
		"without the sidecar 17000 2 2 WRONG", "with the sidecar 8500 1 1 ok",
		"without the sidecar 8500 0 0 WRONG", "with the sidecar 0 0 0 ok",
		"without the sidecar 17000 2 1 WRONG", "with the sidecar 8500 1 1 ok",
		"without the sidecar 3 430 WRONG", "with the sidecar 2 230 ok", // refunds, refunded
	}
	if !slices.Equal(rows, want) {
		t.Errorf("the demo printed\n%s\nwant the rows %q", out, want)
	}
	collector.Saw(t)
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind (error: %v)", left, err)
	}
}
