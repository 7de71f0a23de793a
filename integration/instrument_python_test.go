//go:build integration

package integration

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func agentPrinted(t *testing.T, end agentEnd, want string) {
	t.Helper()
	if got := strings.Join(end.printed, " "); got != want || end.status != 0 {
		t.Errorf("the agent printed %q and ended with %d, want %q and 0\n%s", got, end.status, want, end.messages)
	}
}

func TestAPythonClientThatIgnoresTheVariablesIsGuardedAndInItsRun(t *testing.T) {
	t.Parallel()
	for _, client := range strings.Fields("http_client urllib urllib3 requests requests_and_certifi httpx httpx_transport aiohttp openai") {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			api, plain := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
			second := "  plain: {url: 'http://plain.test', dial: '" + strings.TrimPrefix(plain.URL, "http://") + "', unmatched: guard}"
			routes := strings.Replace(clientsRoutes, "    match:", "    upstream: api\n    match:", 1)
			s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, second+routes))
			s.Env = []string{"SIDECAR_PROXY_TOKEN=a+token/with=marks-0123456789"}
			end := runPython(t, s, "", clientsScript(t, "unchanged.py"), "runs", client, clientsCharge, "http://plain.test/charges")
			agentPrinted(t, end, "1 1 1 1 2 2 2 2")
			api.Saw(t, "POST /charges", "POST /charges", "DELETE /charges/2")
			plain.Saw(t, "POST /charges", "POST /charges")
		})
	}
}

// The other host's root is in SSL_CERT_FILE, which only some of these clients read.
func TestAPythonClientKeepsItsOwnTrustAndProxyForOtherHosts(t *testing.T) {
	t.Parallel()
	for client, want := range map[string]string{"aiohttp": "1", "urllib3": "1", "requests": "distrusted", "httpx": "distrusted"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, testbed.Created)
			s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, clientsRoutes))
			other := testbed.NewFront(t, testbed.NewUpstream(t, testbed.Created), "127.0.0.1")
			s.Env = []string{"SSL_CERT_FILE=" + other.Root}
			end := runPython(t, s, "", clientsScript(t, "unchanged.py"), "plain", client, clientsCharge, "https://"+other.Address+"/ask", clientsCharge)
			agentPrinted(t, end, "1 "+want+" 1")
			says(t, end.messages, "sidecar: 1 sent, 1 replayed.\n")
			api.Saw(t, "POST /charges")
		})
	}
}

func TestAWriteOnARawSocketIsRefused(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"socket", "streams"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			api, other := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
			front := testbed.NewFront(t, api, "127.0.0.1")
			s := testbed.New(t, "upstreams:\n  plain: {url: '"+api.URL+"'}\n  secure: {url: 'https://"+front.Address+"'}\n")
			s.Env = []string{"SSL_CERT_FILE=" + front.Root}
			urls := []string{api.URL + "/charges", "https://" + front.Address + "/charges", api.URL + "/charges#GET", other.URL + "/ask"}
			agentPrinted(t, runPython(t, s, "", slices.Concat([]string{clientsScript(t, "unchanged.py"), "plain", client}, urls)...), "Unguarded Unguarded 1 1")
			api.Saw(t, "GET /charges")
		})
	}
}

func TestPythonWaitsForASidecarThatRestarts(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, clientsRoutes))
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	s.Env = []string{"SIDECAR_LISTEN=" + free.Addr().String()}
	check(t, free.Close())
	s.Serve()
	await := func(name string) {
		testbed.Eventually(t, name, func() bool {
			_, err := os.Stat(filepath.Join(s.Dir, name))
			return err == nil
		})
	}
	ended := make(chan agentEnd, 1)
	go func() {
		defer close(ended)
		ended <- runPython(t, s, "", clientsScript(t, "unchanged.py"), "restart", "", clientsCharge)
	}()
	await("ready")
	s.Kill()
	check(t, os.WriteFile(filepath.Join(s.Dir, "away"), nil, 0o600))
	await("loop-is-free")
	time.Sleep(8 * time.Second)
	s.Serve()
	agentPrinted(t, <-ended, "undone")
	api.Saw(t, slices.Repeat([]string{"POST /charges"}, 11)...)
}

// eachPython gives the test the Python of the other tests, and the system's, which can be older.
func eachPython(t *testing.T, test func(t *testing.T, s *testbed.Sidecar, python string)) {
	system, err := exec.CommandContext(t.Context(), "python3", "-c", "import sys; print(sys.executable, end='')").Output()
	check(t, err)
	for name, path := range map[string]string{"tests": python(t), "system": string(system)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(clientsRoutes)), path)
		})
	}
}

// withModules puts files in a folder that is on the user's PYTHONPATH.
func withModules(t *testing.T, s *testbed.Sidecar, files map[string]string) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	s.Env = append(s.Env, "PYTHONPATH="+dir)
}

func pythonPrints(t *testing.T, s *testbed.Sidecar, python, script, want string) {
	t.Helper()
	printed, said, err := clientsRun(t, s, []string{"run", "--", python, "-c", script})
	if err != nil || printed != want || strings.Contains(said, "Error") {
		t.Errorf("got %q (error: %v), want %q\n%s", printed, err, want, said)
	}
}

func TestPythonsStartImportsNothingHeavy(t *testing.T) {
	t.Parallel()
	eachPython(t, func(t *testing.T, s *testbed.Sidecar, python string) {
		const script = `import sys
print("idempotency_sidecar" in sys.modules, {"ssl", "socket", "asyncio", "logging", "inspect", "http.client"} & set(sys.modules))`
		pythonPrints(t, s, python, script, "True set()\n")
	})
}

func TestPythonRunsTheUsersSitecustomizeAndTheBinarysPackage(t *testing.T) {
	t.Parallel()
	eachPython(t, func(t *testing.T, s *testbed.Sidecar, python string) {
		withModules(t, s, map[string]string{
			"sitecustomize.py":       "print('site'); own = True",
			"usercustomize.py":       "print('user')",
			"idempotency_sidecar.py": "raise RuntimeError('another copy')",
		})
		// A virtual environment turns usercustomize off.
		const script = `import site, sitecustomize, subprocess, sys
from idempotency_sidecar import run
site.ENABLE_USER_SITE or print("user")
print(sitecustomize.own, flush=True)
child = subprocess.run([sys.executable, "-s", "-c", "print(input())"], input="echo", capture_output=True, text=True)
print(child.stdout.split(), repr(child.stderr))`
		pythonPrints(t, s, python, script, "site\nuser\nTrue\n['site', 'echo'] ''\n")
	})
}

func TestPythonThatCannotBeInstrumentedDoesNotStart(t *testing.T) {
	t.Parallel()
	eachPython(t, func(t *testing.T, s *testbed.Sidecar, python string) {
		withModules(t, s, map[string]string{"typing.py": "raise RuntimeError('an old backport')"})
		printed, said, err := clientsRun(t, s, []string{"run", "--", python, "-c", "print('started')"})
		if err == nil || printed != "" {
			t.Errorf("got %q (error: %v), want no start", printed, err)
		}
		says(t, said, "an old backport", "--no-instrument")
		printed, said, err = clientsRun(t, s, []string{"run", "--no-instrument", "--", python, "-c", "print('started')"})
		if err != nil || printed != "started\n" {
			t.Errorf("got %q (error: %v)\n%s", printed, err, said)
		}
	})
}

// No old Python is installed, so the script starts again as one.
func TestAnOldPythonSaysSoAndGoesOn(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(clientsRoutes))
	const script = `import sys, site
sys.version_info = (3, 10, 0)
site.execsitecustomize()
print("idempotency_sidecar" in sys.modules)`
	printed, said, err := clientsRun(t, s, []string{"run", "--", python(t), "-S", "-c", script})
	if err != nil || printed != "False\n" || strings.Count(said, "older than 3.11") != 1 {
		t.Errorf("got %q (error: %v)\n%s", printed, err, said)
	}
}
