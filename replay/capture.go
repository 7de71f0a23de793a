package replay

import (
	"bytes"
	"errors"
	"io"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

// Capture passes an answer's body on as it arrives, and keeps a copy. begun is what was read of it already.
//
// end is called once, before the reader gives its last bytes, so that the result can be durable
// before the caller has seen all of it. It gets the body, which is nil if it was past the limit,
// or the error that cut it off. If end fails, so does the reader. Closing the reader early reads
// the rest: a caller that hangs up must not cost its retry the answer.
func Capture(answer *upstream.Answer, begun []byte, limit int64, end func(body []byte, err error) error) io.ReadCloser {
	return &capture{
		source: io.MultiReader(bytes.NewReader(begun), answer.Body), answer: answer, limit: limit, kept: []byte{}, end: end,
	}
}

type capture struct {
	source      io.Reader
	answer      *upstream.Answer
	kept        []byte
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
		c.kept = nil
	} else {
		c.kept = append(c.kept, p[:n]...)
	}
	if errors.Is(err, io.EOF) || c.seen == c.answer.Size {
		err = nil
	} else if err == nil {
		return n, nil
	}
	_ = c.answer.Body.Close()
	c.final = errors.Join(c.end(c.kept, err), err)
	if c.final != nil {
		return 0, c.final
	}
	c.final = io.EOF
	return n, io.EOF
}

func (c *capture) Close() error {
	_, _ = io.Copy(io.Discard, c) // end has been told of any error
	return nil
}
