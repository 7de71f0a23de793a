//go:build integration

package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// pageSize is small, so that a test can push an issue off the first page with a few more.
const pageSize = 5

const giteaConfig = `
RUN_MODE = prod
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = %[2]d
ROOT_URL = http://127.0.0.1:%[2]d/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = %[1]s/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = %[3]d
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
`

// gitea is a real Gitea on loopback, with the user "agent".
type gitea struct {
	url, token string
	dir        string
	user       *syscall.Credential
}

func startGitea(t *testing.T) *gitea {
	t.Helper()
	// Gitea refuses to run as root. Another user can reach neither root's cache nor t.TempDir, so it gets a copy in a folder of its own.
	binary, err := os.ReadFile(program(t, "gitea"))
	check(t, err)
	dir, err := os.MkdirTemp("", "gitea")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	g := &gitea{url: "http://" + free.Addr().String(), dir: dir}
	ini := filepath.Join(dir, "app.ini")
	check(t, os.WriteFile(filepath.Join(dir, "gitea"), binary, 0o755))
	check(t, os.WriteFile(ini, fmt.Appendf(nil, giteaConfig, dir, free.Addr().(*net.TCPAddr).Port, pageSize), 0o600))
	if os.Geteuid() == 0 {
		const nobody = 65534
		g.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		check(t, os.Chown(dir, nobody, nobody))
		check(t, os.Chown(ini, nobody, nobody))
	}

	g.run(t, "migrate")
	g.run(t, "admin user create --username agent --email agent@example.com --random-password --must-change-password=false")
	g.token = g.run(t, "admin user generate-access-token --username agent --scopes all --raw")

	log, err := os.Create(filepath.Join(dir, "web.log"))
	check(t, err)
	web := g.command(t, "web")
	web.Stdout, web.Stderr = log, log
	check(t, free.Close())
	check(t, web.Start())
	t.Cleanup(func() {
		_ = web.Wait() // the end of the test's context has killed it
		check(t, log.Close())
		if content, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of Gitea's log:\n%s", content[max(0, len(content)-4000):])
		}
	})
	testbed.Eventually(t, "Gitea answers", func() bool { return g.call(t, "GET", "/api/v1/user", "").Status == http.StatusOK })
	return g
}

func (g *gitea) command(t *testing.T, args string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), filepath.Join(g.dir, "gitea"),
		append([]string{"--work-path", g.dir, "--config", filepath.Join(g.dir, "app.ini")}, strings.Fields(args)...)...)
	cmd.Dir, cmd.Env = g.dir, []string{"HOME=" + g.dir, "USER=gitea", "PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: g.user}
	return cmd
}

// run gives the last word that a command printed.
func (g *gitea) run(t *testing.T, args string) string {
	t.Helper()
	out, err := g.command(t, args).CombinedOutput()
	if err != nil {
		t.Fatalf("gitea %s: %v\n%s", args, err, out)
	}
	text := strings.TrimSpace(string(out))
	return text[strings.LastIndexAny(text, " \n")+1:]
}

// call goes straight to Gitea, as a person would.
func (g *gitea) call(t *testing.T, method, path, body string) testbed.Answer {
	return testbed.Send(t.Context(), nil, method, g.url+path, body, "Authorization", "token "+g.token)
}

type issue struct {
	Number             int
	Title, Body, State string
}

// newRepository makes a private one, which a request with no credentials cannot see. It gives the path of its issues.
func (g *gitea) newRepository(t *testing.T) string {
	t.Helper()
	name := filepath.Base(t.Name())
	g.call(t, "POST", "/api/v1/user/repos", fmt.Sprintf(`{"name":%q,"private":true}`, name)).Is(t, http.StatusCreated, "")
	return "/api/v1/repos/agent/" + name + "/issues"
}

// list is all the issues at a path, newest first.
func (g *gitea) list(t *testing.T, path string) (all []issue) {
	t.Helper()
	for n := 1; ; n++ {
		var page []issue
		g.call(t, "GET", fmt.Sprintf("%s?state=all&page=%d", path, n), "").Is(t, http.StatusOK, "").Decode(t, &page)
		if len(page) == 0 {
			return all
		}
		all = append(all, page...)
	}
}
