//go:build integration

package integration

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const published = `Without the sidecar: 2 published
Under ` + "`sidecar run`" + `: 1 published
Under ` + "`sidecar run --no-instrument`" + `: 1 published
`

// inCheckout runs a command at the checkout's root with the built binary on PATH, and gives its standard output.
func inCheckout(t *testing.T, env []string, name string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = "..", &stderr
	cmd.Env = append(append(os.Environ(), "PATH="+filepath.Dir(testbed.Binary())+":"+os.Getenv("PATH")), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", name, args, err, out, &stderr)
	}
	return string(out)
}

// withFrameworks runs the Python of one of the environments in frameworks/, on the package's source.
func withFrameworks(t *testing.T, environment string, env []string, args ...string) string {
	t.Helper()
	source, err := filepath.Abs("../adapters/python/src")
	check(t, err)
	// The environments are installed without bytecode, and compiling a framework takes longer than most tests.
	env = append(env, "PYTHONPATH="+source, "PYTHONPYCACHEPREFIX="+installed("pycache"), "PYTHONDONTWRITEBYTECODE=")
	return inCheckout(t, env, program(t, installed(environment, "bin", "python")), args...)
}

func TestPythonPackage(t *testing.T) {
	t.Parallel()
	const tests = "adapters/python/tests"
	t.Log(withFrameworks(t, "agents", nil, "-m", "pytest", "-q", tests, "--ignore-glob", "*/test_crewai*", "--ignore", tests+"/test_loops.py", "--ignore", tests+"/test_temporal.py"))
}

// CrewAI has an environment of its own. The chat tests use the frameworks that they find.
func TestPythonPackageWithCrewAI(t *testing.T) {
	t.Parallel()
	const tests = "adapters/python/tests/"
	t.Log(withFrameworks(t, "crewai", nil, "-m", "pytest", "-q", tests+"test_crewai.py", tests+"test_crewai_mcp.py", tests+"test_crewai_scopes.py", tests+"test_chat.py", tests+"test_chat_endings.py"))
}

// AutoGen needs an older protobuf. AG2, Agent Framework and Pydantic AI share its environment.
func TestPythonPackageWithAutoGen(t *testing.T) {
	t.Parallel()
	const tests = "adapters/python/tests/"
	t.Log(withFrameworks(t, "autogen", nil, "-m", "pytest", "-q", "-k", "not by_stripe or test_an_equal",
		tests+"test_loops.py", tests+"test_chat.py", tests+"test_chat_endings.py"))
}

// The examples print what their services counted.
func TestExamples(t *testing.T) {
	t.Parallel()
	const travelled = `The hotel books, then answers 502: booked, with 1 freeze, 1 booking, 1 mail
The hotel answers 502 without booking: booked, with 1 freeze, 1 booking, 1 mail
The hotel has no room: given up, with 0 freeze, 0 booking, 0 mail
`
	for _, c := range []struct{ environment, example, want string }{
		{"agents", "publish", published},
		{"agents", "travel langgraph", travelled},
		{"crewai", "travel crewai", travelled},
		{"agents", "travel adk", travelled},
		{"agents", "travel typescript", travelled},
		{"crewai", "tickets", "Without the sidecar: notes 6, tickets 2\nWith the sidecar: notes 1, tickets 1\n"},
		{"agents", "orders", "First try, executed: 1 freeze, 1 order\nAgain, with a new client and server, replayed: 1 freeze, 1 order\nAfter the abort: 0 freeze, 0 order\n"},
		{"agents", "coupon", "Asked for 500: the run is open, with 1 note, 0 coupon\n" +
			"Resumed too early: the run is open, with 1 note, 0 coupon\n" +
			"Resumed after `sidecar effects approve`: the run is committed, with 1 note, 1 coupon\n"},
	} {
		t.Run(c.example, func(t *testing.T) {
			if got := withFrameworks(t, c.environment, nil, strings.Fields("-m examples."+c.example)...); got != c.want {
				t.Errorf("got\n%swant\n%s", got, c.want)
			}
		})
	}
}

// examples/run builds the wheel and installs it in a new environment, here with no network.
func TestWheelInACleanEnvironment(t *testing.T) {
	t.Parallel()
	cache := t.TempDir()
	env := []string{
		"PATH=" + filepath.Dir(program(t, installed("conda", "bin", "python3"))) + ":" + os.Getenv("PATH"),
		"GOCACHE=" + strings.TrimSpace(inCheckout(t, nil, "go", "env", "GOCACHE")),
		"XDG_CACHE_HOME=" + cache, "PIP_NO_INDEX=1", "PIP_FIND_LINKS=" + installed("wheels"), "PYTHONPATH=",
	}
	if got := inCheckout(t, env, "examples/run", "publish"); got != published {
		t.Errorf("got\n%swant\n%s", got, published)
	}
	bin := filepath.Join(cache, "idempotency-sidecar", "examples", "langgraph", "bin")
	inCheckout(t, env, bin+"/pip", "install", "-q", "pytest")
	const tests = "adapters/python/tests/"
	t.Log(inCheckout(t, nil, bin+"/python", "-m", "pytest", "-q", "-o", "pythonpath=", tests+"test_runs.py", tests+"test_langgraph.py"))
}

// The benchmark's own status says whether a run with the sidecar disagreed.
func TestSagaWithCrashes(t *testing.T) {
	t.Parallel()
	out := withFrameworks(t, "agents", nil, "-m", "bench.saga", "--runs", "30", "--jobs", "2")
	if !regexp.MustCompile(`^Without the sidecar: [1-9].*\nWith the sidecar: 0 of 30 .* after [1-9]\d+ crashes\n$`).MatchString(out) {
		t.Errorf("got\n%s", out)
	}
}
