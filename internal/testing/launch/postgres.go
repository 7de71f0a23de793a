package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrNoPostgres says that the server's programs are not installed.
var ErrNoPostgres = errors.New("PostgreSQL's server is not installed; `scripts/install postgresql` in a checkout installs it")

// Postgres is a throwaway PostgreSQL server on loopback, with its default settings.
type Postgres struct {
	Addr, Password string

	bin, dir string
	server   *exec.Cmd
	ended    chan struct{}
}

// StartPostgres keeps its files in a new directory under parent, or with "", under the temporary one. Remove must follow.
func StartPostgres(ctx context.Context, parent string) (_ *Postgres, err error) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // Debian keeps it out of PATH
	if path, err := exec.LookPath("postgres"); err == nil {
		found = append(found, path)
	} else if found == nil {
		return nil, ErrNoPostgres
	}
	server, err := filepath.EvalSymlinks(found[len(found)-1]) // its other programs lie beside the real file
	if err != nil {
		return nil, err
	}
	p := &Postgres{bin: filepath.Dir(server), Password: rand.Text()}
	p.Addr, err = FreeAddress()
	if err != nil {
		return nil, err
	}
	p.dir, err = os.MkdirTemp(parent, "sidecar-postgres")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Remove()
		}
	}()
	if err := os.WriteFile(filepath.Join(p.dir, "password"), []byte(p.Password), 0o644); err != nil { // only the directory's owner gets there
		return nil, err
	}
	initdb := exec.CommandContext(ctx, filepath.Join(p.bin, "initdb"), "-D", "data", "-U", "sidecar", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync")
	if err := Unprivileged(initdb, p.dir); err != nil {
		return nil, err
	}
	if out, err := initdb.CombinedOutput(); errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("PostgreSQL does not run as root, so others must be able to reach %s: %w", filepath.Dir(p.dir), err)
	} else if err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return p, p.Start(ctx)
}

// StartStandby copies the server, and has the copy stream from it under this name. Remove must follow.
func (p *Postgres) StartStandby(ctx context.Context, name string) (_ *Postgres, err error) {
	standby := &Postgres{bin: p.bin, Password: p.Password}
	standby.Addr, err = FreeAddress()
	if err != nil {
		return nil, err
	}
	standby.dir, err = os.MkdirTemp(filepath.Dir(p.dir), "sidecar-postgres")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			standby.Remove()
		}
	}()
	source := p.URL(p.Addr, "postgres") + "&application_name=" + name
	clone := exec.CommandContext(ctx, filepath.Join(p.bin, "pg_basebackup"), "-D", "data", "-d", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if err := Unprivileged(clone, standby.dir); err != nil {
		return nil, err
	}
	if out, err := clone.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pg_basebackup: %w\n%s", err, out)
	}
	return standby, standby.Start(ctx)
}

// FreeAddress is one on loopback that nothing listens on just now.
func FreeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// Start returns once the server takes connections.
func (p *Postgres) Start(ctx context.Context) error {
	log, err := os.OpenFile(filepath.Join(p.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	host, port, _ := net.SplitHostPort(p.Addr)
	server, ended := exec.Command(filepath.Join(p.bin, "postgres"), "-D", "data", "-h", host, "-p", port, "-k", ""), make(chan struct{})
	server.Stderr = log
	if err == nil {
		err = Unprivileged(server, p.dir)
	}
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return err
	}
	p.server, p.ended = server, ended
	go func() {
		_ = server.Wait() // its log says why
		close(ended)
	}()
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		_, err = p.Ask(ctx, "postgres", "SELECT 1")
		if err == nil {
			return nil
		} else if time.Now().After(deadline) || ctx.Err() != nil {
			said, _ := os.ReadFile(log.Name())
			return fmt.Errorf("PostgreSQL did not start: %w\n%s", err, said)
		}
	}
}

// Crash stops the server with no checkpoint, so that its next start is a recovery.
func (p *Postgres) Crash() {
	if p.server != nil {
		_ = p.server.Process.Signal(syscall.SIGQUIT) // it may have ended already
		<-p.ended
	}
}

// Remove ends the server, and deletes its files.
func (p *Postgres) Remove() {
	p.Crash()
	_ = os.RemoveAll(p.dir) // it is a temporary directory
}

// URL is that of one of its databases, reached at an address.
func (p *Postgres) URL(addr, database string) string {
	return "postgres://sidecar:" + p.Password + "@" + addr + "/" + database + "?sslmode=disable"
}

// Ask runs SQL, and gives the first value of its answer as a number, or else zero.
func (p *Postgres) Ask(ctx context.Context, database, sql string) (float64, error) {
	conn, err := pgx.Connect(ctx, p.URL(p.Addr, database))
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close(ctx) }()
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return 0, err
	}
	return strconv.ParseFloat(string(results[0].Rows[0][0]), 64)
}
