package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// initFolder has no config yet.
func initFolder(t *testing.T) (s *testbed.Sidecar, file string) {
	t.Helper()
	s = testbed.New(t, "")
	file = filepath.Join(s.Dir, "sidecar.yaml")
	if err := os.Remove(file); err != nil {
		t.Fatal(err)
	}
	return s, file
}

// initWrites runs init, and gives the config, which must pass check.
func initWrites(t *testing.T, args ...string) (*testbed.Sidecar, string) {
	t.Helper()
	s, file := initFolder(t)
	for _, command := range [][]string{append([]string{"init"}, args...), {"check"}} {
		if out, err := s.Command(command...); err != nil {
			t.Fatalf("%q: %v\n%s", command, err, out)
		}
	}
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return s, string(content)
}

func TestInitWritesAShortConfigThatGuardsACall(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s, written := initWrites(t, "--url", api.URL)
	if lines := strings.Count(written, "\n"); lines > 25 {
		t.Errorf("the config has %d lines", lines)
	}
	s.Serve()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	s.Call("POST", "/api/orders", firstRefund, inRunAttempt("r", "1")...).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/orders", rewordedRefund, inRunAttempt("r", "2")...).IsProblem(t, http.StatusConflict, "possible-duplicate")
	api.Saw(t, "POST /orders", "POST /orders")
	if strings.Contains(written, " key: [") || strings.Contains(written, "on_change") {
		t.Errorf("the config suggests a key setting:\n%s", written)
	}

	s.Configure(strings.NewReplacer("# unmatched:", "unmatched:", "# upstream_key:", "upstream_key:", "# undo:", "undo:", "#   request:", "  request:").Replace(written))
	if out, err := s.Command("check"); err != nil || !strings.Contains(out, "auto  same key, hold  DELETE /orders/") {
		t.Errorf("with its comments made settings, check gave %s (error: %v)", out, err)
	}
}

func TestInitTakesEveryProfile(t *testing.T) {
	t.Parallel()
	var args []string
	for _, name := range config.Profiles() {
		args = append(args, "--profile", name, "--url", name+"=https://"+name+".example")
	}
	s, _ := initWrites(t, args...)
	out, _ := s.Command("check")
	for _, name := range config.Profiles() {
		if !strings.Contains(out, "\n"+name+".") {
			t.Errorf("%s has no route in\n%s", name, out)
		}
	}
	if _, written := initWrites(t, "stripe"); !strings.Contains(written, "profile: stripe") {
		t.Errorf("got\n%s", written)
	}
}

func TestInitNeverReplacesAFileAndLeavesNoneOnAnError(t *testing.T) {
	t.Parallel()
	s, file := initFolder(t)
	for args, cause := range map[string]string{
		"--profile strpe":        "There are: ",
		"--openapi missing.yaml": "missing.yaml",
		"--url ftp://a.example":  "http:// or https://",
	} {
		out, err := s.Command(append([]string{"init"}, strings.Fields(args)...)...)
		if _, statErr := os.Stat(file); err == nil || statErr == nil || !strings.Contains(out, cause) {
			t.Errorf("%s gave %s (error: %v)", args, out, err)
		}
	}
	s.Configure("mine")
	out, err := s.Command("init")
	if content, _ := os.ReadFile(file); err == nil || string(content) != "mine" || !strings.Contains(out, "exists") {
		t.Errorf("got %s (error: %v), and the file holds %q", out, err, content)
	}
}

func TestAProposedUndoIsSentOnlyOnceItIsAccepted(t *testing.T) {
	t.Parallel()
	description, err := filepath.Abs("../internal/cli/initconfig/testdata/shop.yaml")
	if err != nil {
		t.Fatal(err)
	}
	api := testbed.NewUpstream(t, testbed.Created)
	s, written := initWrites(t, "--openapi", description, "--url", api.URL)
	s.Serve()
	for _, outcome := range []string{"executed", "replayed"} {
		s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "a").Is(t, http.StatusCreated, outcome)
		s.Call("POST", "/api/payments", `{}`, "Sidecar-Run", "a").Is(t, http.StatusCreated, outcome)
		s.Call("POST", "/api/orders/search", `{}`, "Sidecar-Run", "a").Is(t, http.StatusCreated, "")
	}
	if run := s.Abort("a"); len(run.NotUndone) != 2 {
		t.Errorf("the run is %+v, want both effects listed", run)
	}
	s.Kill()
	s.Configure(strings.NewReplacer("# undo:", "undo:", "#   request:", "  request:").Replace(written))
	s.Serve()
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "b").Is(t, http.StatusCreated, "executed")
	s.Abort("b")
	api.Saw(t, "POST /v2/orders", "POST /v2/payments", "POST /v2/orders/search", "POST /v2/orders/search", "POST /v2/orders", "DELETE /v2/orders/5")
}
