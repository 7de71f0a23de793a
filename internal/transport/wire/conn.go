package wire

import (
	"bytes"
	"errors"
	"net"
)

// PrependBytes gives a connection on which bytes that were already read come again.
func PrependBytes(c net.Conn, early []byte) net.Conn {
	if len(early) == 0 {
		return c
	}
	return &rewound{c, bytes.Clone(early)}
}

type rewound struct {
	net.Conn
	early []byte
}

func (c *rewound) Read(p []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.early)
	c.early = c.early[n:]
	return n, nil
}

func (c *rewound) CloseWrite() error { return CloseWrite(c.Conn) }

// CloseWrite tells the peer that nothing more will be written.
func CloseWrite(c net.Conn) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
