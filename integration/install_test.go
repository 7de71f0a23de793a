//go:build integration

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// shell runs lines of bash in a folder, which must succeed.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, launch.Environ(env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func says(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(out, part) {
			t.Errorf("want %q in:\n%s", part, out)
		}
	}
}

// The demo fails unless its services count what it claims.
func TestAReleaseArchiveRunsTheDemoOutsideTheCheckout(t *testing.T) {
	dist := t.TempDir()
	shell(t, "..", "scripts/release linux/$(go env GOARCH)", "DIST="+dist)
	says(t, shell(t, dist, "sha256sum -c SHA256SUMS; tar -xzf *.tar.gz --strip-components 1; go version -m sidecar; ./sidecar demo"), ": OK", "CGO_ENABLED=0")
}

func TestGoInstallsFromAGitURLAsTheManualSays(t *testing.T) {
	page, err := os.ReadFile("../docs/install.md")
	check(t, err)
	_, lines, _ := strings.Cut(string(page), "```sh\nREPOSITORY=")
	_, lines, _ = strings.Cut(lines, "\n")
	lines, _, _ = strings.Cut(lines, "```")
	repository, bin := gitRepository(t, "."), t.TempDir()
	says(t, shell(t, bin, lines+"./sidecar version; ./sidecar demo", "REPOSITORY=file://"+repository, "GOBIN="+bin), "sidecar v0.0.0-")
}

// gitRepository makes a new repository of a part of the checkout.
func gitRepository(t *testing.T, part string) string {
	t.Helper()
	repository := t.TempDir()
	shell(t, "..", `git init -q -b main "$TO"; git ls-files -z "$PART" | xargs -0 cp --parents -t "$TO"; cd "$TO"
git add -A; git -c user.name=test -c user.email=test@example.invalid commit -qm test`, "TO="+repository, "PART="+part)
	return repository
}

// Under `sidecar serve` the installed package is the only one. The program is the manual's first example, with urllib.
func TestThePythonPackageInstallsFromAWheelAndFromAGitURL(t *testing.T) {
	t.Parallel()
	repository := gitRepository(t, "adapters/python")
	const example = `import importlib.metadata, importlib.util, os, urllib.request
from idempotency_sidecar import run, step
[plugin] = importlib.metadata.entry_points(group="pytest11")
assert importlib.util.find_spec(plugin.value)
with run("trip-42"):
    for night in (0, 1, 1):
        with step(f"night {night}"):
            urllib.request.urlopen(os.environ["SIDECAR_URL"] + "/api/charges", b"{}")`
	for name, install := range map[string]string{
		"wheel": `pip wheel -q "$REPOSITORY/adapters/python"; pip install -q ./*.whl`,
		"git":   `pip install -q "git+file://$REPOSITORY#subdirectory=adapters/python"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, testbed.Created)
			s := testbed.Start(t, api.Config(clientsRoutes))
			shell(t, t.TempDir(), `"$PYTHON" -m venv venv; . venv/bin/activate; `+install+`; python -c "$EXAMPLE"`,
				"PYTHON="+python(t), "REPOSITORY="+repository, "EXAMPLE="+example, "SIDECAR_URL=http://"+s.Listen,
				"PIP_NO_INDEX=1", "PIP_FIND_LINKS="+installed("wheels"), "PYTHONPATH=")
			api.Saw(t, "POST /charges", "POST /charges")
		})
	}
}

func TestBashCompletesCommandsAndValues(t *testing.T) {
	script := `set +eu; source /usr/share/bash-completion/bash_completion; source <(sidecar completion bash)
offer() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*"; COMP_POINT=${#COMP_LINE}; __start_sidecar 2>/dev/null; echo "${COMPREPLY[@]}"; }
offer sidecar eff; offer sidecar effects list --state unk`
	says(t, shell(t, t.TempDir(), script, "PATH="+filepath.Dir(testbed.Binary())+":"+os.Getenv("PATH")), "effects\nunknown\n")
}
