package bench

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/valyala/fasthttp"
)

// hangTimeout only ends a benchmark that would hang.
const hangTimeout = time.Minute

var errBroken = errors.New("the connection broke")

// endpoint is a proxy through which the upstream is called.
type endpoint struct {
	addr string
	// tunnel, if set, is the address to CONNECT to.
	tunnel string
	// issuer, if set, is the file of the only certificate that is trusted, and TLS is used.
	issuer string
	token  string
	// sidecarPID is the process whose CPU and memory are measured. It is zero for a peer, and for the user's sidecar.
	sidecarPID int
	// replicas, if set, take the connections in turn. The other fields are then unused.
	replicas []endpoint
	// passThrough is true if the calls are to match no route.
	passThrough bool
}

// head begins a request for one of the upstream's paths.
func (e endpoint) head(method, path string) []byte {
	if e.tunnel != "" {
		return fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\n", method, path, e.tunnel)
	}
	return e.ownHead(method, "/bench"+path)
}

// ownHead begins a request for a path of the proxy's.
func (e endpoint) ownHead(method, path string) []byte {
	head := fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\n", method, path, e.addr)
	if e.token != "" {
		head = fmt.Appendf(head, "Sidecar-Token: %s\r\n", e.token)
	}
	return head
}

// caller is one connection. It never repeats a request, and costs little of the CPU that it shares.
type caller struct {
	conn   net.Conn
	reader *bufio.Reader
	answer fasthttp.Response

	to      endpoint
	counter *effectCounter
	order   *order
}

func (e endpoint) dial() (_ *caller, err error) {
	conn, err := net.DialTimeout("tcp", e.addr, hangTimeout)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBroken, err)
	}
	c := &caller{conn: conn, reader: bufio.NewReader(conn), to: e}
	if e.tunnel != "" {
		c.answer.SkipBody = true
		err = c.exchange(fmt.Appendf(nil, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", e.tunnel))
		c.answer.SkipBody = false
		if err == nil && c.answer.StatusCode() != http.StatusOK {
			err = fmt.Errorf("CONNECT was answered with %d", c.answer.StatusCode())
		}
	}
	if err == nil && e.issuer != "" {
		err = c.openTLS()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *caller) openTLS() error {
	issuer, err := os.ReadFile(c.to.issuer)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(issuer)
	secure := tls.Client(c.conn, &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"})
	c.conn = secure
	c.reader.Reset(secure)
	return errors.Join(secure.SetDeadline(time.Now().Add(hangTimeout)), secure.Handshake())
}

func (c *caller) close() { _ = c.conn.Close() }

func (c *caller) exchange(request []byte) error {
	err := c.conn.SetDeadline(time.Now().Add(hangTimeout))
	if err == nil {
		_, err = c.conn.Write(request)
	}
	if err == nil {
		err = c.answer.Read(c.reader)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errBroken, err)
	}
	return nil
}

// sendWithoutBody completes a request's head, and sends it.
func (c *caller) sendWithoutBody(head []byte) error {
	return c.exchange(append(head, "Content-Length: 0\r\n\r\n"...))
}

func (c *caller) outcome() []byte { return c.answer.Header.Peek("Sidecar-Outcome") }

// lastResponse formats the last response for an error message.
func (c *caller) lastResponse() string {
	body := c.answer.Body()
	return fmt.Sprintf("%d %q", c.answer.StatusCode(), body[:min(len(body), 400)])
}

// call makes the call for a key. Unless its outcome is unknown, the answer must be the upstream's for this very key.
func (c *caller) call(key int) error {
	c.order.setKey(key)
	if err := c.exchange(c.order.request); err != nil || string(c.outcome()) == "unknown" {
		return err
	}
	if c.answer.StatusCode() != http.StatusCreated || !bytes.Equal(c.answer.Body(), c.order.body) {
		return fmt.Errorf("key %d got the wrong answer: %s", key, c.lastResponse())
	}
	c.counter.recordAnswer(key)
	return nil
}

// expect is call, with the outcome that it must have. A peer gives none.
func (c *caller) expect(key int, want string) error {
	err := c.call(key)
	if err == nil && string(c.outcome()) != want {
		return fmt.Errorf("key %d was %q, and should be %q: %s", key, c.outcome(), want, c.lastResponse())
	}
	return err
}
