package upstream

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestAnAddressThatHangsLeavesConnectionsForOthers(t *testing.T) {
	c := NewClient(64 << 10)
	defer c.Close()
	const limit = 40
	c.SetFileLimit(limit)
	listener, err := net.Listen("tcp", "127.0.0.1:0") // it never accepts, but its queue takes connections
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	healthy := httptest.NewServer(http.NotFoundHandler())
	defer healthy.Close()
	get := func(address string, timeout time.Duration) Request {
		return Request{Origin: wire.Origin{Address: address}, Message: &wire.Request{Method: "GET", Target: "/", Header: wire.Header{{Name: "Host", Value: address}}}, Timeout: timeout}
	}

	hanging := listener.Addr().String()
	var held []*conn
	for range limit * 3 / 4 {
		cn, err := c.connect(get(hanging, time.Minute), time.Time{})
		if err != nil {
			t.Fatal(err)
		}
		held = append(held, cn)
	}
	if _, err := c.Send(get(hanging, 40*time.Millisecond)); !IsNotSent(err) {
		t.Errorf("past its share, a request gets %v", err)
	}
	for range 2 * limit {
		if _, err := Fetch(c, get(healthy.Listener.Addr().String(), time.Minute), 1<<10); err != nil {
			t.Fatal(err)
		}
	}

	waited := make(chan error)
	go func() {
		tunnel, err := c.Tunnel(hanging, nil, nil)
		if err == nil {
			err = tunnel.Close()
		}
		waited <- err
	}()
	for _, cn := range held {
		_, _ = cn.Close(), cn.Close()
	}
	if err := <-waited; err != nil {
		t.Errorf("a request that waited gets %v", err)
	}
	_ = listener.Close()
	if _, err := c.Send(get(hanging, time.Minute)); !IsNotSent(err) {
		t.Errorf("a refused connection gives %v", err)
	}
	if c.files.held != 0 || len(c.files.byAddress) != 0 || len(c.files.queued) != 0 {
		t.Errorf("%d files are still held, for %d addresses", c.files.held, len(c.files.byAddress))
	}
}
