package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestADownloadPassesInConstantMemory(t *testing.T) {
	t.Parallel()
	const size, piece = 1 << 30, 1 << 20
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		zeros := make([]byte, piece)
		for range size / piece {
			_, _ = w.Write(zeros)
		}
	})
	s := testbed.Start(t, api.Config(""))
	before := passthroughPeakKiB(t, s)
	resp, err := http.ReadResponse(bufio.NewReader(rawDial(t, s, "GET /api/file HTTP/1.1\r\nHost: localhost\r\n\r\n")), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if n, err := io.Copy(io.Discard, resp.Body); n != size || err != nil {
		t.Fatalf("got %d bytes (error: %v)", n, err)
	}
	if grown := passthroughPeakKiB(t, s) - before; grown > 64<<10 {
		t.Errorf("the sidecar grew by %d KiB", grown)
	}
}

func passthroughPeakKiB(t *testing.T, s *testbed.Sidecar) (peak int) {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	if err == nil {
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, err = fmt.Sscan(rest, &peak)
	}
	if err != nil {
		t.Fatal(err)
	}
	return peak
}
