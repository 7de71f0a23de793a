package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// These runs are too short for their figures to mean anything.
func shortBench(s *testbed.Sidecar, args string) (string, error) {
	return s.Command(strings.Fields("bench --peers none --rounds 1 --duration 100ms --connections 4 " + args)...)
}

func benchAddress(t *testing.T) string {
	t.Helper()
	// The tests that use it do not run in parallel, so no other takes the port meanwhile.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = free.Close() }()
	return free.Addr().String()
}

func TestTheBenchDrivesASidecarThatTheUserStarted(t *testing.T) {
	upstream := benchAddress(t)
	s := testbed.New(t, "")
	config, err := s.Command("bench", "--print-config", "--upstream", upstream)
	if err != nil {
		t.Fatal(err, config)
	}
	s.Configure(config)
	s.Env = []string{"SIDECAR_PROXY_TOKEN=a-long-token-for-the-bench-test"}
	s.Serve()
	// The second run must not be taken for a retry of the first.
	for _, args := range []string{"--key caller,derived", "--key caller,derived --in-run --rate 200"} {
		out, err := shortBench(s, "--json --sidecar http://"+s.Listen+"/ --upstream "+upstream+" "+args)
		var report struct {
			Answered int
			Sections []struct {
				Scenario string
				Rows     []struct {
					Figures map[string]struct{ Rounds []float64 }
				}
			}
		}
		if err != nil || json.Unmarshal([]byte(out[max(strings.Index(out, "{"), 0):]), &report) != nil {
			t.Fatal(err, out)
		}
		var scenarios []string
		for _, section := range report.Sections {
			scenarios = append(scenarios, section.Scenario)
		}
		if strings.Join(scenarios, " ") != "throughput throughput storm saga" || report.Answered == 0 || len(report.Sections[0].Rows[0].Figures["calls a second"].Rounds) != 1 {
			t.Errorf("got %s", out)
		}
	}
	for _, outcome := range []string{"executed", "replayed", "deferred"} {
		if !strings.Contains(s.Log(), `"outcome":"`+outcome+`"`) {
			t.Errorf("the user's sidecar had no call that was %s", outcome)
		}
	}
}

func TestTheBenchFailsAProxyThatDuplicatesOrLosesAnEffect(t *testing.T) {
	for want, sends := range map[string]int{"more than once, and 0 were": 2, "throughput: 0 keys took effect more than once": 0} {
		upstream := benchAddress(t)
		faulty := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			target := "http://" + upstream + strings.TrimPrefix(r.URL.Path, "/bench")
			body, _ := io.ReadAll(r.Body)
			if r.Method == http.MethodGet {
				_, _ = io.WriteString(w, testbed.Send(r.Context(), nil, "GET", target, "").Body)
				return
			}
			for range sends {
				testbed.Send(r.Context(), nil, "POST", target, string(body))
			}
			w.WriteHeader(http.StatusCreated)
			_, _ = io.Copy(w, bytes.NewReader(body))
		}))
		s := testbed.New(t, "")
		out, err := shortBench(s, "throughput --html report.html --sidecar "+faulty.URL+" --upstream "+upstream)
		faulty.Close()
		page, _ := os.ReadFile(filepath.Join(s.Dir, "report.html"))
		if err == nil || !strings.Contains(out, want) || strings.Contains(out, "Every check held") || !strings.Contains(string(page), "FAILED") {
			t.Errorf("with %d sends for a call, got %v:\n%s", sends, err, out)
		}
	}
}

func TestTheBenchWritesNothingThroughASidecarThatLeadsElsewhere(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, strings.Replace(api.Config(""), "api:", "bench:", 1))
	out, err := shortBench(s, "--sidecar "+s.Listen+" --upstream 127.0.0.1:0")
	if err == nil || !strings.Contains(out, "--print-config") {
		t.Errorf("got %v: %s", err, out)
	}
	api.Saw(t, "GET /batch")
}

func TestTheBenchRefusesBadSettingsBeforeItStarts(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "")
	for args, want := range map[string]string{
		"speed":                              `no scenario "speed"`,
		"--body 12B":                         "from 250B to 16MiB",
		"--body 1GB":                         "from 250B to 16MiB",
		"--connections 0":                    "from 1 to 4096",
		"--key mine":                         "caller or derived",
		"--rounds 0":                         "more than zero",
		"--rate -1":                          "negative",
		"--peers apache":                     "nginx, fiber or none",
		"--sidecar 8787":                     "loopback host and port",
		"--upstream :8790":                   "loopback host and port",
		"crash --sidecar 127.0.0.1:1":        "leave out --sidecar",
		"--tls --sidecar 127.0.0.1:1":        "leave out --sidecar",
		"--html missing/report.html":         "--html cannot be written",
		"--dir missing --html unwritten.htm": "--dir cannot be used",
	} {
		if out, err := shortBench(s, args); err == nil || !strings.Contains(out, want) || strings.Contains(out, "throughput: ") {
			t.Errorf("%s: got %v: %s", args, err, out)
		}
	}
	if left, _ := os.ReadDir(s.Dir); len(left) != 1 {
		t.Errorf("it left %v beside the config", left)
	}
}
