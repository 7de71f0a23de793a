//go:build integration

package integration

import (
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	clientsHost   = "api.shop.test"
	clientsCharge = "https://" + clientsHost + "/charges"
	clientsRoutes = `
routes:
  - name: charge
    match: POST /charges
    undo:
      request: DELETE /charges/${response.body.id}
`
)

func clientsScript(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("testdata", "clients", name))
	check(t, err)
	return path
}

// eachClient gives the test a command that posts to each URL that is added to it, and prints the answers.
func eachClient(t *testing.T, test func(t *testing.T, command []string)) {
	py, js := clientsScript(t, "post.py"), clientsScript(t, "post.mjs")
	for name, command := range map[string][]string{
		"curl":       {program(t, "curl"), "-sS", "-H", "Content-Type: application/json", "-d", `{"amount":5}`},
		"urllib":     {python(t), py, "urllib"},
		"requests":   {python(t), py, "requests"},
		"httpx":      {python(t), py, "httpx"},
		"aiohttp":    {python(t), py, "aiohttp"},
		"node fetch": {program(t, "node"), js, "fetch"},
		"node http":  {program(t, "node"), js, "http"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, command)
		})
	}
}

// clientsRun inherits no variable, so whatever the client trusts comes from the sidecar or from s.Env.
func clientsRun(t *testing.T, s *testbed.Sidecar, args ...[]string) (printed, said string, err error) {
	t.Helper()
	var out, messages strings.Builder
	cmd := exec.CommandContext(t.Context(), testbed.Binary(), slices.Concat(args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.Dir, &out, &messages
	cmd.Env = append([]string{"SIDECAR_LISTEN=127.0.0.1:0", "SIDECAR_ADMIN_LISTEN=127.0.0.1:0"}, s.Env...)
	err = cmd.Run()
	return out.String(), messages.String(), err
}

func TestAClientSendsThreeTimesOverHTTPSAndMakesOneEffect(t *testing.T) {
	eachClient(t, func(t *testing.T, command []string) {
		api := testbed.NewUpstream(t, testbed.Created)
		s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, clientsRoutes))
		printed, said, err := clientsRun(t, s, []string{"run", "--"}, command, slices.Repeat([]string{clientsCharge}, 3))
		if err != nil || printed != strings.Repeat(`{"id":1}`, 3) || !strings.Contains(said, "sidecar: 1 sent, 2 replayed.\n") {
			t.Errorf("got %s (error: %v)\n%s", printed, err, said)
		}
		api.Saw(t, "POST /charges")
	})
}

// Node's fetch puts plain HTTP inside CONNECT, and the others send it to the proxy as it is.
func TestAClientsPlainHTTPIsGuardedAndItsRunAndTokenArrive(t *testing.T) {
	eachClient(t, func(t *testing.T, command []string) {
		api := testbed.NewUpstream(t, testbed.Created)
		s := testbed.New(t, "upstreams:\n  api:\n    url: http://"+clientsHost+"\n    dial: "+strings.TrimPrefix(api.URL, "http://")+clientsRoutes)
		s.Env = []string{"SIDECAR_PROXY_TOKEN=a+token/with=marks-0123456789", "NO_PROXY=wiki.test,.shop.test"}
		run := []string{"run", "--run", "trip 42:é@%41"}
		printed, said, err := clientsRun(t, s, run, command, slices.Repeat([]string{"http://" + clientsHost + "/charges"}, 3))
		if err != nil || printed != strings.Repeat(`{"id":1}`, 3) || !strings.Contains(said, "sidecar: 1 sent, 2 replayed.\n") {
			t.Errorf("got %s (error: %v)\n%s", printed, err, said)
		}
		if _, said, _ := clientsRun(t, s, run, []string{"--undo-on-failure", program(t, "false")}); !strings.Contains(said, "1 effect undone") {
			t.Errorf("got %s, want the charge undone", said)
		}
		api.Saw(t, "POST /charges", "DELETE /charges/1")
	})
}

func TestAClientVerifiesAnInterceptedHostAndATunnelledOne(t *testing.T) {
	eachClient(t, func(t *testing.T, command []string) {
		api, model := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
		s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, clientsRoutes))
		front := testbed.NewFront(t, model, "127.0.0.1")
		s.Env = []string{"SSL_CERT_FILE=" + front.Root}
		ask := "https://" + front.Address + "/completions"
		printed, said, err := clientsRun(t, s, []string{"run", "--undo-on-failure", "--"}, command, []string{clientsCharge, ask, clientsCharge, ask})
		if err != nil || printed != `{"id":1}{"id":1}{"id":1}{"id":2}` || !strings.Contains(said, "tunnelled ("+front.Address+")") {
			t.Errorf("got %s (error: %v)\n%s", printed, err, said)
		}
		api.Saw(t, "POST /charges")
		model.Saw(t, "POST /completions", "POST /completions")
	})
}

func TestTheBundleKeepsEveryRootOfTheSystem(t *testing.T) {
	t.Parallel()
	system, err := os.ReadFile("/etc/ssl/certs/ca-certificates.crt")
	check(t, err)
	s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(clientsRoutes))
	bundle, said, err := clientsRun(t, s, []string{"run", program(t, "sh"), "-c", `cat "$SSL_CERT_FILE"`})
	roots := 0
	for block, rest := pem.Decode(system); block != nil; block, rest = pem.Decode(rest) {
		if roots++; !strings.Contains(bundle, string(pem.EncodeToMemory(block))) {
			t.Fatalf("root %d is missing (error: %v)\n%s", roots, err, said)
		}
	}
	if roots == 0 {
		t.Error("the system has no roots")
	}
}

// With -E, Python ignores PYTHONPATH and is not instrumented.
func TestDoctorNamesTheCureForAClientWithItsOwnRoots(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, clientsRoutes))
	printed, said, err := clientsRun(t, s, []string{"doctor", "--", python(t), "-E", clientsScript(t, "post.py"), "httpx-with-own-roots", clientsCharge})
	if err == nil || !strings.Contains(said, "CERTIFICATE_VERIFY_FAILED") || !strings.Contains(printed, "FAIL  A client broke off TLS with "+clientsHost) {
		t.Errorf("got %s (error: %v)\n%s", printed, err, said)
	}
	log, err := os.ReadFile(filepath.Join(s.DataDir(), "run", "serve.log"))
	if err != nil || !strings.Contains(string(log), "SSL_CERT_FILE") {
		t.Errorf("the log names no variable: %s (error: %v)", log, err)
	}
	api.Saw(t)
}
