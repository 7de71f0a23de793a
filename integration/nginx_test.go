//go:build integration

package integration

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// roundRobinConfig takes its own address, and those of two replicas. With max_fails=0, a replica that is back is used again at once.
const roundRobinConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  log_format replica '$upstream_addr';
  access_log replicas.log replica;
  client_body_temp_path temp;
  proxy_temp_path temp;
  fastcgi_temp_path temp;
  uwsgi_temp_path temp;
  scgi_temp_path temp;
  upstream sidecars {
    server %[2]s max_fails=0;
    server %[3]s max_fails=0;
  }
  server {
    listen %[1]s;
    location / {
      proxy_pass http://sidecars;
      proxy_set_header Host $http_host;
    }
  }
}
`

// sharedPostgres is one server for all the tests behind nginx, each of which has a database of its own.
var sharedPostgres struct {
	once sync.Once
	*postgres
	err error
}

func removeSharedPostgres() {
	if sharedPostgres.postgres != nil && sharedPostgres.err == nil {
		sharedPostgres.Remove()
	}
}

// balanced is two replicas on PostgreSQL, whose admin addresses stand behind a real nginx that takes them in turn.
// As a Sidecar, it has nginx's address for Admin, and is otherwise the first replica.
type balanced struct {
	*testbed.Sidecar
	replicas [2]*testbed.Sidecar
}

// startBalanced gives each replica an admin token of its own, unless env has one. They read one config file.
func startBalanced(t *testing.T, config string, env ...string) balanced {
	t.Helper()
	p := &sharedPostgres
	p.once.Do(func() {
		p.postgres = new(postgres)
		p.Postgres, p.err = launch.StartPostgres(context.Background(), "")
	})
	check(t, p.err)
	url := p.URL(p.Addr, p.newDatabase(t))
	b := balanced{replicas: [2]*testbed.Sidecar{testbed.New(t, config), testbed.New(t, config)}}
	file := filepath.Join(b.replicas[1].Dir, "sidecar.yaml")
	check(t, os.Remove(file))
	check(t, os.Symlink(filepath.Join(b.replicas[0].Dir, "sidecar.yaml"), file))
	for _, s := range b.replicas {
		s.Env = append([]string{"SIDECAR_STORE_URL=" + url, fleetSecret}, env...)
		s.Serve()
		s.Env = append(s.Env, "SIDECAR_ADMIN_LISTEN="+s.Admin) // for a restart
	}
	front, process := *b.replicas[0], *b.replicas[0].Process
	process.Admin = startRoundRobin(t, b.replicas[0].Admin, b.replicas[1].Admin)
	front.Process, b.Sidecar = &process, &front
	return b
}

// startRoundRobin fails the test unless both replicas have had requests by its end.
func startRoundRobin(t *testing.T, first, second string) (addr string) {
	t.Helper()
	dir := t.TempDir()
	addr, err := launch.FreeAddress()
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, roundRobinConfig, addr, first, second), 0o600))
	nginx, err := exec.LookPath("/usr/sbin/nginx") // which is not in every user's PATH
	if err != nil {
		nginx = program(t, "nginx")
	}
	cmd := exec.CommandContext(t.Context(), nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	cmd.Stderr = t.Output()
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait()
		if log, _ := os.ReadFile(filepath.Join(dir, "replicas.log")); !strings.Contains(string(log), first) || !strings.Contains(string(log), second) {
			t.Error("nginx has not used both replicas")
		}
	})
	testbed.Eventually(t, "nginx answers", func() bool { return testbed.Send(t.Context(), nil, "GET", "http://"+addr, "").Status == http.StatusOK })
	return addr
}

// startConsole starts the sidecar of a console's test. Under TestConsoleBehindNginx, it is two replicas behind nginx.
func startConsole(t *testing.T, config string, env ...string) *testbed.Sidecar {
	t.Helper()
	if strings.HasPrefix(t.Name(), "TestConsoleBehindNginx/") {
		return startBalanced(t, config, append(env, "SIDECAR_ADMIN_TOKEN=the admin token of a test")...).Sidecar
	}
	s := testbed.New(t, config)
	s.Env = env
	s.Serve()
	return s
}

// TestConsoleBehindNginx runs again the tests that begin with startConsole.
func TestConsoleBehindNginx(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T){
		"markup":         TestConsoleShowsMarkupAsText,
		"deferred calls": TestConsoleFormsSayWhatBecomesOfADeferredCall,
		"forms":          TestConsoleFormsShowAllThatADecisionRestsOn,
		"lists":          TestConsoleLists,
	} {
		t.Run(name, test)
	}
}
