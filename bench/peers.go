package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

// fiberProgram is built from the module in the folder fiber.
const fiberProgram = "sidecar-bench-fiber"

// peers are the programs that a benchmark compares with. A path is empty if that peer takes no part.
type peers struct {
	nginx, fiber, redis string
	notes               []string
}

// findPeers fails for one that is asked for by name and is missing.
func findPeers(asked []string) (p peers, err error) {
	for _, name := range asked {
		if !slices.Contains([]string{"nginx", "fiber", "none"}, name) {
			return p, fmt.Errorf("--peers has %q, and may have nginx, fiber or none", name)
		}
	}
	takesPart := func(name string, found bool, promise, remedy string) bool {
		switch named := slices.Contains(asked, name); {
		case asked != nil && !named:
		case found:
			p.notes = append(p.notes, promise)
			return true
		case named:
			err = errors.Join(err, fmt.Errorf("the peer %s is not installed: %s", name, remedy))
		default:
			p.notes = append(p.notes, fmt.Sprintf("The peer %s was left out: %s.", name, remedy))
		}
		return false
	}
	// Debian puts nginx outside an ordinary user's PATH.
	if nginx := findProgram("nginx", "/usr/sbin/nginx"); takesPart("nginx", nginx != "",
		"nginx is a plain proxy with no log. It stores nothing and stops no duplicate, so it is the ceiling.", "install nginx") {
		p.nginx = nginx
	}
	if fiber, redis := findProgram(fiberProgram), findProgram("redis-server"); takesPart("fiber", fiber != "" && redis != "",
		"Fiber's idempotency middleware, on Redis with appendfsync always, makes one durable write and no claim: after a crash between the send and "+
			"that write, a retry is sent again. It does not compare requests. The sidecar makes two durable writes, the claim and the result.",
		"it needs redis-server and "+fiberProgram+", which scripts/bench in a checkout provides") {
		p.fiber, p.redis = fiber, redis
	}
	return p, err
}

func findProgram(names ...string) string {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	return ""
}

// server is a peer's running process.
type server struct {
	endpoint
	pid  int
	stop func()
}

// startServer runs a program in a directory of its own, and returns when it listens on the address
// that its arguments were given. The peers cannot be asked for a free port.
func (b *bench) startServer(ctx context.Context, program string, args func(addr, dir string) ([]string, error)) (*server, error) {
	dir, dirErr := os.MkdirTemp(b.dir, "peer")
	addr, addrErr := launch.FreeAddress()
	if err := errors.Join(dirErr, addrErr); err != nil {
		return nil, err
	}
	argv, err := args(addr, dir)
	if err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, program, argv...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = dir, log, log, hangTimeout
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // a kill would leave nginx's workers
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // its log says why it ended
		close(ended)
	}()
	s := &server{endpoint{addr: addr}, cmd.Process.Pid, func() {
		cancel()
		<-ended
		_ = os.RemoveAll(dir) // the end of the benchmark tries again
	}}
	if s.listens(ended) {
		return s, nil
	}
	output, _ := io.ReadAll(io.NewSectionReader(log, 0, 2048))
	s.stop()
	return nil, fmt.Errorf("%s did not start: %s", program, output)
}

func (s *server) listens(ended <-chan struct{}) bool {
	for deadline := time.Now().Add(hangTimeout); time.Now().Before(deadline); {
		if c, err := s.dial(); err == nil {
			c.close()
			return true
		}
		select {
		case <-ended:
			return false
		case <-time.After(10 * time.Millisecond):
		}
	}
	return false
}

// startFiber starts Fiber's idempotency middleware, and the Redis that it stores responses in. Both must be stopped.
func (b *bench) startFiber(ctx context.Context, secure bool) (app, redis *server, err error) {
	redis, err = b.startServer(ctx, b.peers.redis, func(addr, _ string) ([]string, error) {
		host, port, err := net.SplitHostPort(addr)
		// It neither takes snapshots nor rewrites its log, which could only slow it.
		return []string{"--bind", host, "--port", port, "--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0"}, err
	})
	if err != nil {
		return nil, nil, err
	}
	cert := b.upstream.certificate
	app, err = b.startServer(ctx, b.peers.fiber, func(addr, _ string) ([]string, error) {
		return []string{"-listen", addr, "-redis", redis.addr, "-upstream", b.upstream.url(secure), "-cert", cert.file, "-key", cert.keyFile}, nil
	})
	if err != nil {
		redis.stop()
		return nil, nil, err
	}
	if secure {
		app.issuer = cert.file
	}
	return app, redis, nil
}

// flushRedis empties Redis, which keeps every answer in memory.
func (s *server) flushRedis() error {
	c, err := s.dial()
	if err != nil {
		return err
	}
	defer c.close()
	_ = c.conn.SetDeadline(time.Now().Add(hangTimeout))
	_, _ = c.conn.Write([]byte("FLUSHALL\r\n")) // a failure shows in the reply
	if reply, err := c.reader.ReadString('\n'); reply != "+OK\r\n" {
		return fmt.Errorf("redis was not emptied: %q, %v", reply, err) //nolint:errorlint // err may be nil
	}
	return nil
}
