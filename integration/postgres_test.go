//go:build integration

package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const fleetSecret = "SIDECAR_SECRET=the secret that every replica of a test has"

type postgres struct {
	*launch.Postgres
	databases atomic.Int32
}

func startPostgres(t *testing.T) *postgres {
	t.Helper()
	p, err := launch.StartPostgres(t.Context(), "")
	check(t, err)
	t.Cleanup(p.Remove)
	return &postgres{Postgres: p}
}

func (p *postgres) ask(t *testing.T, database, sql string) int {
	t.Helper()
	n, err := p.Ask(t.Context(), database, sql)
	check(t, err)
	return int(n)
}

func (p *postgres) newDatabase(t *testing.T) string {
	t.Helper()
	name := fmt.Sprint("ledger_", p.databases.Add(1))
	p.ask(t, "postgres", "CREATE DATABASE "+name)
	return name
}

// replica is a sidecar that has not started. The test fails if its log ever shows the password.
func (p *postgres) replica(t *testing.T, url, config string) *testbed.Sidecar {
	t.Helper()
	s := testbed.New(t, config)
	s.Env = []string{"SIDECAR_STORE_URL=" + url, fleetSecret, "SIDECAR_ADMIN_TOKEN=the admin token of a test"}
	t.Cleanup(func() {
		if strings.Contains(s.Log(), p.Password) {
			t.Error("the log has the database's password")
		}
	})
	return s
}

// fleet starts replicas together on a new database, each through a link of its own.
func (p *postgres) fleet(t *testing.T, size int, config string) (replicas []*testbed.Sidecar, links []*link) {
	t.Helper()
	database, errs := p.newDatabase(t), make([]error, size)
	var starting sync.WaitGroup
	for i := range size {
		links = append(links, newLink(t, p.Addr))
		s := p.replica(t, p.URL(links[i].addr, database), config)
		replicas = append(replicas, s)
		starting.Go(func() { errs[i] = s.TryServe() })
	}
	starting.Wait()
	check(t, errors.Join(errs...))
	return replicas, links
}

// startPooler puts PgBouncer in front, in the mode that keeps nothing from one transaction to the next.
func (p *postgres) startPooler(t *testing.T) (addr string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "pooler")
	check(t, err)
	addr, err = launch.FreeAddress()
	check(t, err)
	port := func(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }
	check(t, os.WriteFile(filepath.Join(dir, "users"), fmt.Appendf(nil, "%q %q\n", "sidecar", p.Password), 0o644))
	check(t, os.WriteFile(filepath.Join(dir, "pooler.ini"), fmt.Appendf(nil, "[databases]\n* = host=127.0.0.1 port=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"+
		"listen_port = %s\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 0.1\n", port(p.Addr), port(addr)), 0o644))
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	cmd := exec.CommandContext(t.Context(), program(t, "pgbouncer"), "pooler.ini")
	check(t, launch.Unprivileged(cmd, dir))
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait()
		_ = os.RemoveAll(dir)
	})
	testbed.Eventually(t, "the pooler listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}

// link relays connections. While it is cut, nothing arrives and nothing says so; what was sent meanwhile arrives afterwards.
type link struct {
	addr string
	cut  atomic.Bool
	// cutWithin has it cut just before the last message of the next write of a lease.
	cutWithin atomic.Bool
}

func newLink(t *testing.T, to string) *link {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	context.AfterFunc(t.Context(), func() { _ = l.Close() })
	k := &link{addr: l.Addr().String()}
	carry := func(dst, src net.Conn) {
		_, _ = io.Copy(heldUp{t.Context(), k, dst}, src)
		_ = dst.Close()
	}
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			far, err := net.Dial("tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			go carry(near, far)
			go carry(far, near)
		}
	}()
	return k
}

type heldUp struct {
	ctx context.Context
	*link
	to io.Writer
}

func (h heldUp) Write(p []byte) (int, error) {
	sent := 0
	if bytes.Contains(p, []byte("sidecar_commit")) && bytes.Contains(p, []byte("_/uptime")) && h.cutWithin.Swap(false) {
		sent, _ = h.to.Write(p[:len(p)-len("S\x00\x00\x00\x04")])
		h.cut.Store(true)
	}
	for h.cut.Load() && h.ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	n, err := h.to.Write(p[sent:])
	return sent + n, err
}
