package telemetry

import (
	"log/slog"
	"net"
	"strings"
	"testing"
)

// A stop that waited would end at its deadline, and log that in place of the refusal.
func TestAStopDoesNotWaitForACollectorThatIsGone(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		gone, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		_ = gone.Close()
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+gone.Addr().String())
		t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
		var log strings.Builder
		tracer, stop, err := Start(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		tracer.Resume("work", "").End()
		stop()
		if got := log.String(); !strings.Contains(got, "refused") || strings.Contains(got, "deadline") {
			t.Errorf("with %s, the log is %q", protocol, got)
		}
	}
}
