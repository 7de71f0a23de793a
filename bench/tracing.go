package bench

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/valyala/fasthttp"
	"google.golang.org/protobuf/encoding/protowire"
)

const spansPerFirstCall = 4

// tracing measures first calls without and with every call traced, in turn. The collector only counts.
func (b *bench) tracing(ctx context.Context) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	var spans atomic.Int64
	collector := &fasthttp.Server{Logger: discardLogger{}, Handler: func(c *fasthttp.RequestCtx) { spans.Add(countFields(c.PostBody(), 1, 2, 2)) }}
	go func() { _ = collector.Serve(listener) }()
	defer func() { _ = collector.Shutdown() }()

	s := b.combinations[0]
	plain, err := b.newSidecar(ctx, b.configFor(s))
	if err != nil {
		return err
	}
	defer plain.remove()
	how := b.configFor(s)
	how.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + listener.Addr().String()}
	traced, err := b.newSidecar(ctx, how)
	if err != nil {
		return err
	}
	defer traced.remove()
	var calls atomic.Int64
	countedCall := func(c *caller, n int) error {
		calls.Add(1)
		return newKeys("executed")(c, n)
	}
	entries := []*entry{
		b.firstCalls("without tracing", plain.endpoint, s, "executed"),
		{name: "with every call traced", load: func() load { return b.measure(traced.endpoint, s, countedCall) }},
	}
	section, err := b.interleave(ctx, "tracing", "first calls; "+s.String(), entries)
	if err != nil {
		return err
	}
	if err := traced.process.Stop(); err != nil { // it sends its last spans as it stops
		return err
	}
	section.Relate(rateFigure, entries[0].name, "share of the first")
	section.Note("The collector got %d spans for %d calls.", spans.Load(), calls.Load())
	section.AtLeast("the rate with tracing, as a share", section.Ratios(rateFigure, entries[1].name, entries[0].name).Median(), 0.8)
	section.AtMost("spans dropped", float64(max(calls.Load()*spansPerFirstCall-spans.Load(), 0)), 0)
	return nil
}

// countFields counts the messages at a path of field numbers in a protobuf message.
func countFields(message []byte, path ...protowire.Number) (n int64) {
	if len(path) == 0 {
		return 1
	}
	for len(message) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(message)
		size := protowire.ConsumeFieldValue(number, kind, message[max(tagSize, 0):])
		if tagSize < 0 || size < 0 {
			return n
		}
		if number == path[0] && kind == protowire.BytesType {
			inner, _ := protowire.ConsumeBytes(message[tagSize:])
			n += countFields(inner, path[1:]...)
		}
		message = message[tagSize+size:]
	}
	return n
}
