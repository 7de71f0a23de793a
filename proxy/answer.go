package proxy

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"

	"github.com/valyala/fasthttp"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const longestDate = 64

var headReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 4*longestDate) }}

// writeHead sets the answer's status and header, with the names in their own case.
func (x *exchange) writeHead(status int, header wire.Header) {
	h := &x.ctx.Response.Header
	h.DisableNormalizing()
	// fasthttp drops a Date that is set, and keeps one that it has parsed. Parsing also clears the rest.
	seed := "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n"
	if date := header.Get("Date"); date != "" && len(date) <= longestDate {
		seed += "Date: " + date + "\r\n"
	}
	closing := h.ConnectionClose()
	r := headReaders.Get().(*bufio.Reader)
	r.Reset(strings.NewReader(seed + "\r\n"))
	_ = h.Read(r) // the date has been through this parser before
	headReaders.Put(r)
	h.Del("Content-Length")
	h.SetStatusMessage(nil)
	if h.SetStatusCode(status); closing {
		h.SetConnectionClose()
	}

	for _, f := range header {
		if status >= 300 && status < 400 && wire.SameName(f.Name, "Location") {
			f.Value = x.rewriteLocation(f.Value)
		}
		h.Add(f.Name, f.Value)
	}
	if x.result.Outcome != "" {
		h.Add(wire.HeaderOutcome, string(x.result.Outcome))
	}
	if x.result.Effect != "" {
		h.Add(wire.HeaderEffect, x.result.Effect)
	}
	if x.would != nil {
		h.Add(wire.HeaderWould, x.would.Summary())
	}
}

// rewriteLocation brings a base-URL caller that follows a redirect back through the sidecar.
func (x *exchange) rewriteLocation(location string) string {
	up := x.baseUpstream
	if up == nil {
		return location
	}
	from, err := url.Parse(up.Origin.Scheme() + "://" + up.Host + x.request.Target)
	if err != nil {
		return location
	}
	to, err := from.Parse(location)
	if err != nil {
		return location
	}
	if origin, err := wire.ParseOrigin(to.Scheme, to.Host); err != nil || origin != up.Origin {
		return to.String()
	}
	rest, below := strings.CutPrefix(to.EscapedPath(), up.BasePath)
	if !below || rest != "" && rest[0] != '/' {
		return to.String()
	}
	to.Scheme, to.Host, to.User = "http", string(x.ctx.Host()), nil
	to.RawPath = withLeadingSlash(x.prefix + rest)
	to.Path = wire.Unescape(to.RawPath)
	return to.String()
}

// writeStream sends each piece as it arrives. If the body fails, the connection is broken, so that
// the caller sees the cut.
func (x *exchange) writeStream(body io.ReadCloser, size int64) {
	if size < 0 && !x.ctx.Request.Header.IsHTTP11() {
		x.writeUntilClose(body)
		return
	}
	x.ctx.Response.ImmediateHeaderFlush = true
	if size >= 0 {
		body = &sizedStream{ReadCloser: body, conn: x.conn}
	}
	x.ctx.Response.SetBodyStream(body, int(max(size, -1)))
}

// writeUntilClose is for HTTP/1.0, whose callers would take fasthttp's chunks for the body.
func (x *exchange) writeUntilClose(body io.ReadCloser) {
	x.ctx.SetConnectionClose()
	_, err := x.conn.Write(x.ctx.Response.Header.Header())
	if err == nil {
		_, err = io.Copy(x.conn, body)
	}
	if _ = body.Close(); err != nil {
		x.conn.client.reset() // a close would say that the body is whole
	}
	_ = x.conn.Close()
	x.hijack(nil, func(net.Conn) {})
}

// takeOver sends the head at once, and gives the way to write the body. Closing that ends the connection.
func (x *exchange) takeOver() io.WriteCloser {
	body := &directBody{conn: x.conn, chunked: x.ctx.Request.Header.IsHTTP11()}
	if x.ctx.SetConnectionClose(); body.chunked {
		x.ctx.Response.Header.SetContentLength(-1)
	}
	_, body.err = x.conn.Write(x.ctx.Response.Header.Header())
	x.hijack(nil, func(net.Conn) {})
	return body
}

// directBody writes nothing more after a write has failed.
type directBody struct {
	conn    net.Conn
	chunked bool
	err     error
}

func (b *directBody) Write(p []byte) (int, error) {
	framed := p
	if b.chunked {
		framed = fmt.Appendf(nil, "%x\r\n%s\r\n", len(p), p)
	}
	if b.err == nil {
		_, b.err = b.conn.Write(framed)
	}
	return len(p), b.err
}

func (b *directBody) Close() error {
	_, err := b.Write(nil)
	return errors.Join(err, b.conn.Close())
}

// withTrailer has the fields that follow an answer's body follow it to the caller too.
func (x *exchange) withTrailer(answer *upstream.Answer) io.ReadCloser {
	if answer.Size >= 0 {
		return answer.Body
	}
	h := &x.ctx.Response.Header
	for _, names := range answer.Announced {
		_ = h.AddTrailer(names) // it leaves out the names that HTTP forbids there
	}
	return &trailerStream{answer.Body, answer, h}
}

type trailerStream struct {
	io.ReadCloser
	answer *upstream.Answer
	header *fasthttp.ResponseHeader
}

func (s *trailerStream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		for _, f := range s.answer.Trailer {
			if s.header.AddTrailer(f.Name) == nil {
				s.header.Add(f.Name, f.Value)
			}
		}
	}
	return n, err
}

// sizedStream goes around fasthttp's buffer, which for a body of known size is flushed only when
// it is full. The head has been flushed by then, and such a body needs no framing.
type sizedStream struct {
	io.ReadCloser
	conn net.Conn
}

func (s *sizedStream) SupportsBodyWriteTo() bool { return true }

func (s *sizedStream) WriteTo(io.Writer) (int64, error) { return io.Copy(s.conn, s.ReadCloser) }
