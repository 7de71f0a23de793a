package replay

import (
	"bytes"
	"errors"
	"io"

	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

// Capture streams an answer's body, and keeps a copy in kept. begun is the part of the body that was already read.
//
// end is called once, before the reader returns its last bytes, so that the result can be durable before the caller has
// all of it. end gets the body, which is nil if it exceeded the limit, or the error that cut it off. If end fails, the
// reader fails. Close reads the rest, so that a caller that hangs up can still get a replay.
func Capture(answer *upstream.Answer, begun []byte, kept *memory.Buffer, limit int64, end func(body []byte, err error) error) io.ReadCloser {
	return &capture{source: io.MultiReader(bytes.NewReader(begun), answer.Body), answer: answer, limit: limit, kept: kept, end: end}
}

type capture struct {
	source      io.Reader
	answer      *upstream.Answer
	kept        *memory.Buffer
	seen, limit int64
	end         func([]byte, error) error
	final       error
}

func (c *capture) Read(p []byte) (int, error) {
	if c.final != nil {
		return 0, c.final
	}
	n, err := c.source.Read(p)
	c.seen += int64(n)
	if c.seen > c.limit {
		c.kept.Close()
	} else {
		_, _ = c.kept.Write(p[:n]) // it never fails
	}
	var body []byte
	if errors.Is(err, io.EOF) || c.seen == c.answer.Size {
		body, err = c.wholeBody()
	} else if err == nil {
		return n, nil
	}
	c.kept.Close()
	_ = c.answer.Body.Close()
	c.final = errors.Join(c.end(body, err), err)
	if c.final != nil {
		return 0, c.final
	}
	c.final = io.EOF
	return n, io.EOF
}

// wholeBody gives nil for a body past the limit, which is never replayed.
func (c *capture) wholeBody() ([]byte, error) {
	if c.seen > c.limit {
		return nil, nil
	}
	body, err := c.kept.Bytes()
	if err != nil {
		return nil, err
	}
	return body, c.answer.CheckWhole(body, c.limit)
}

func (c *capture) Close() error {
	_, _ = io.Copy(io.Discard, c) // end has been told of any error
	return nil
}
