package bench

import (
	"context"
	"fmt"
	"net"
	"time"
)

// fiber is Fiber's idempotency middleware in front of the upstream, and the Redis that it stores answers in.
type fiber struct {
	*server
	redis *server
}

func (b *bench) startFiber(ctx context.Context, secure bool) (*fiber, error) {
	redis, err := b.startServer(ctx, b.peers.redis, func(addr, _ string) ([]string, error) {
		host, port, err := net.SplitHostPort(addr)
		// It neither takes snapshots nor rewrites its log, which could only slow it.
		return []string{"--bind", host, "--port", port, "--appendonly", "yes", "--appendfsync", "always", "--save", "", "--auto-aof-rewrite-percentage", "0"}, err
	})
	if err != nil {
		return nil, err
	}
	cert := b.upstream.certificate
	app, err := b.startServer(ctx, b.peers.fiber, func(addr, _ string) ([]string, error) {
		return []string{"-listen", addr, "-redis", redis.addr, "-upstream", b.upstream.url(secure), "-cert", cert.file, "-key", cert.keyFile}, nil
	})
	if err != nil {
		redis.stop()
		return nil, err
	}
	if secure {
		app.issuer = cert.file
	}
	return &fiber{app, redis}, nil
}

func (f *fiber) remove() {
	f.stop()
	f.redis.stop()
}

// flushRedis empties Redis, which keeps every answer in memory.
func (f *fiber) flushRedis() error {
	c, err := f.redis.dial()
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
