//go:build integration

package integration

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const gitConfig = "  tools: {protocol: mcp}\nroutes:\n  - {name: order, upstream: api, match: POST /orders}\n"

// project is a sidecar's folder that is a git repository too.
type project struct {
	*testbed.Sidecar
	api *testbed.Upstream
	t   *testing.T
}

func newProject(t *testing.T, settings string) project {
	t.Helper()
	api := testbed.NewUpstream(t, testbed.Created)
	p := project{testbed.New(t, api.Config(gitConfig+settings)), api, t}
	p.git("init", "-q")
	p.write(".git/info/exclude", "/log\n/sidecar.yaml\n") // the test's own files
	return p
}

func (p project) git(args ...string) string {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), program(p.t, "git"), args...)
	cmd.Dir, cmd.Env = p.Dir, []string{"HOME=" + p.t.TempDir(), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		p.t.Fatalf("git %s: %v\n%s", args, err, out)
	}
	return string(out)
}

func (p project) write(name, content string) {
	p.t.Helper()
	file := filepath.Join(p.Dir, name)
	check(p.t, os.MkdirAll(filepath.Dir(file), 0o700))
	check(p.t, os.WriteFile(file, []byte(content), 0o600))
}

func (p project) read(name string) string {
	p.t.Helper()
	content, err := os.ReadFile(filepath.Join(p.Dir, name))
	check(p.t, err)
	return string(content)
}

func (p project) command(args ...string) {
	p.t.Helper()
	if out, err := p.Command(args...); err != nil {
		p.t.Fatalf("sidecar %s: %v\n%s", args, err, out)
	}
}

// order starts the sidecar for one call. However often it is used, the upstream gets one order.
func (p project) order(outcome string) {
	p.t.Helper()
	p.Serve()
	p.Call("POST", "/api/orders", "{}").Is(p.t, http.StatusCreated, outcome)
	check(p.t, p.Stop())
	p.api.Saw(p.t, "POST /orders")
}

// gitTakes fails the test unless `git add -A` takes exactly these files.
func (p project) gitTakes(want ...string) {
	p.t.Helper()
	p.git("add", "-A")
	if got := strings.Fields(p.git("ls-files")); !slices.Equal(got, want) {
		p.t.Errorf("git took %q, want %q", got, want)
	}
}

func TestGitTakesNothingFromADataDirectory(t *testing.T) {
	t.Parallel()
	const secret = "SIDECAR_SECRET=the secret of a ledger that moves"
	for name, c := range map[string]struct {
		made string
		make func(project)
	}{
		"serve": {"sidecar-data/secret", func(p project) { p.order("executed") }},
		"run":   {"sidecar-data/secret", func(p project) { p.command("run", "--", "true") }},
		"mcp":   {"sidecar-data/secret", func(p project) { p.command("mcp", "--upstream", "tools", "--", "cat") }},
		"ca":    {"sidecar-data/ca-key.pem", func(p project) { p.command("ca") }},
		"restore": {"restored/ledger", func(p project) {
			p.Env = []string{secret}
			p.order("executed")
			backup := filepath.Join(p.t.TempDir(), "backup")
			p.Process = nil // with no admin address to ask, the backup reads the directory
			p.command("backup", backup)
			p.command("restore", "--store-dir", "restored", backup)
		}},
		"migrate": {"moved/ledger", func(p project) {
			p.order("executed")
			p.command("migrate", "--from", "sidecar-data", "--to", "moved")
		}},
		"replica": {"sidecar-data/replica", func(p project) {
			database := startPostgres(p.t)
			p.Env = []string{secret, "SIDECAR_STORE_URL=" + database.URL(database.Addr, "postgres")}
			p.order("executed")
		}},
		"a directory from an older release": {"sidecar-data/secret", func(p project) {
			p.order("executed")
			p.command("run", "--", "true")
			check(p.t, os.RemoveAll(filepath.Join(p.DataDir(), ".gitignore")))
			p.order("replayed")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, "")
			c.make(p)
			_, err := os.Stat(filepath.Join(p.Dir, c.made))
			check(t, err)
			p.gitTakes()
		})
	}
}

func TestGitTakesOnlyTheUsersFilesFromASharedDirectory(t *testing.T) {
	t.Parallel()
	for name, own := range map[string]string{"no .gitignore": "", "a .gitignore with no last line end": "*.tmp", "one with exceptions": "*\n!*/\n!*.py\n!*.pem\n!.gitignore\n"} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, "store: {dir: .}\n")
			if own != "" {
				p.write(".gitignore", own)
				p.write("scratch.tmp", "")
			}
			p.write("agent.py", "")
			p.write("run/serve.py", "")
			p.order("executed")
			first := p.read(".gitignore")
			p.command("run", "--", "true")
			p.order("replayed")
			p.write("lib/secret/ca.pem", "")
			p.gitTakes(".gitignore", "agent.py", "lib/secret/ca.pem", "run/serve.py")
			if last := p.read(".gitignore"); last != first || !strings.HasPrefix(last, own) {
				t.Errorf(".gitignore was %q, then %q, and then %q", own, first, last)
			}
		})
	}
}

func TestAUsersFolderCalledLedgerIsNotHiddenFromGit(t *testing.T) {
	t.Parallel()
	p := newProject(t, "store: {dir: .}\n")
	p.write("ledger/accounts.py", "")
	p.command("ca")
	p.gitTakes(".gitignore", "ledger/accounts.py")
}
