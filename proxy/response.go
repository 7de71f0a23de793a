package proxy

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// respond turns the engine's result into the response.
func (x *exchange) respond(r dedupe.Result) {
	x.result = r
	answer := r.Answer
	if r.Problem != nil {
		answer = r.Problem.ResponseTo(x.header)
	}
	x.writeHead(answer.Status, "", answer.Header)
	if answer.Status == http.StatusProxyAuthRequired && r.Problem != nil {
		x.framing.addHeader("Proxy-Authenticate", `Basic realm="sidecar"`)
	}
	if r.Stream == nil {
		x.setBody(answer.Body)
		return
	}
	if !r.IsStored {
		// Drop a stalled client while there is still time to read the rest of the body and record it.
		x.conn.client.writeTimeout.Store(int64(x.call.Route.Timeout / 2))
	}
	x.setStream(r.Stream, r.StreamSize)
}

// setBody keeps a large body's memory until the client has it, which is after the handler has returned.
func (x *exchange) setBody(body []byte) {
	if !x.memory.IsCharged() || len(body) <= prefetched {
		x.framing.setBody(body)
		return
	}
	x.memory.ShrinkTo(int64(cap(body)))
	x.setStream(io.NopCloser(bytes.NewReader(body)), int64(len(body)))
}

func (x *exchange) setStream(body io.ReadCloser, size int64) {
	x.releasesLater = true
	x.framing.setStream(releasingStream{body, x.memory}, size)
}

// releasingStream releases an exchange's memory once its response has been sent, or has failed.
type releasingStream struct {
	io.ReadCloser
	memory *memory.Hold
}

func (s releasingStream) Close() error {
	defer s.memory.Release()
	return s.ReadCloser.Close()
}

func (x *exchange) refuse(err error) {
	x.respond(dedupe.Refusal(err))
	if !x.bodyRead && (x.method == "" || x.hasBody()) {
		x.closeAfterResponse()
	}
}

// closeAfterResponse is for a request whose rest will not be read.
func (x *exchange) closeAfterResponse() {
	x.framing.disableKeepAlive()
	x.conn.client.linger.Store(true)
}

func (x *exchange) write(answer *wire.Response) {
	x.writeHead(answer.Status, "", answer.Header)
	x.setBody(answer.Body)
}

// writeHead sets the status and the header, and adds the sidecar's own fields. reason may be empty.
func (x *exchange) writeHead(status int, reason string, header wire.Header) {
	x.status = status
	x.framing.resetHead(status, reason, header.Get("Date"))
	for _, f := range header {
		if status >= 300 && status < 400 && wire.SameName(f.Name, "Location") {
			f.Value = x.rewriteLocation(f.Value)
		}
		x.framing.addHeader(f.Name, f.Value)
	}
	if x.result.Outcome != "" {
		x.framing.addHeader(wire.HeaderOutcome, string(x.result.Outcome))
	}
	if x.result.Effect != "" {
		x.framing.addHeader(wire.HeaderEffect, x.result.Effect)
	}
	if x.result.Problem != nil {
		x.framing.addHeader(wire.HeaderCode, string(x.result.Problem.Code))
	}
	if places := slices.Clone(x.result.ChangedPlaces); places != nil {
		for i, place := range places {
			places[i] = wire.Escape(place)
		}
		x.framing.addHeader(wire.HeaderDifferences, strings.Join(places, ", "))
	}
	if x.would != nil {
		x.framing.addHeader(wire.HeaderWould, x.would.Summary())
	}
}

// rewriteLocation points a redirect back at the sidecar, for a client that uses the sidecar as its base URL.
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
	to.Scheme, to.Host, to.User = "http", x.framing.host(), nil
	to.RawPath = withLeadingSlash(x.prefix + rest)
	to.Path = wire.Unescape(to.RawPath)
	return to.String()
}
