package upstream

import (
	"bufio"
	"bytes"
	"io"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// An answer that ends without an error has all the bytes that it announced, and is final.
func FuzzAnswers(f *testing.F) {
	f.Add([]byte("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 201 Made\r\nContent-Length: 2\r\n\r\n{}"))
	f.Add([]byte("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X\r\n\r\n1\r\na\r\n0\r\nX: y\r\n\r\n"))
	f.Add([]byte("HTTP/1.0 200 OK\r\n\r\nuntil the end"))
	f.Add([]byte("HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\nContent-Encoding: br\r\nContent-Encoding: gzip\r\n\r\n{}"))
	f.Fuzz(func(t *testing.T, content []byte) {
		x := &exchange{client: &Client{maxHead: 4096}, conn: &conn{reader: bufio.NewReader(bytes.NewReader(content))}}
		answer, err := x.readHead(Request{Message: &wire.Request{Method: "POST"}})
		if err != nil {
			return
		}
		body, err := io.ReadAll(answer.Body)
		if answer.Status < 200 || err == nil && answer.Size >= 0 && answer.Size != int64(len(body)) {
			t.Fatalf("it is %d, with %d of %d bytes", answer.Status, len(body), answer.Size)
		}
	})
}
