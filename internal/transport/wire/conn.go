package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
)

// PrependBytes returns a connection whose reads return early first. It puts back bytes that were read ahead.
func PrependBytes(c net.Conn, early []byte) net.Conn {
	if len(early) == 0 {
		return c
	}
	return &prefixedConn{c, io.MultiReader(bytes.NewReader(bytes.Clone(early)), c)}
}

type prefixedConn struct {
	net.Conn
	reader io.Reader
}

func (c *prefixedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
func (c *prefixedConn) CloseWrite() error          { return CloseWrite(c.Conn) }

// CloseWrite tells the peer that nothing more will be written.
func CloseWrite(c net.Conn) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
