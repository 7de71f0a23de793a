package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	freezeRoute = `
routes:
  - name: freeze
    match: rpc bank.Budget/Freeze
    undo:
      rpc: bank.Budget/Release
      message: {freeze_id: "${response.body.freeze_id}"}
`
	freezeOslo = `{"trip":"oslo","amount":900}`
)

func startBank(t *testing.T, settings, routes string, hook testbed.BankHook) (*testbed.Bank, *testbed.Sidecar, testbed.Channel) {
	t.Helper()
	bank := testbed.NewBank(t, hook)
	s := testbed.Start(t, bank.Config(settings, routes))
	return bank, s, testbed.Dial(t, s.Listen)
}

// failFirst has the first call end with an error.
func failFirst(err error) testbed.BankHook {
	var once sync.Once
	return func(context.Context, testbed.RPC, *dynamicpb.Message) (first error) {
		once.Do(func() { first = err })
		return first
	}
}

func TestAGRPCCallHappensOnceAndAnAbortUndoesIt(t *testing.T) {
	t.Parallel()
	bank, s, channel := startBank(t, "", freezeRoute, func(ctx context.Context, _ testbed.RPC, _ *dynamicpb.Message) error {
		return grpc.SetHeader(ctx, metadata.Pairs("region", "north"))
	})
	freeze := func(outcome string) {
		t.Helper()
		a := channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip", "authorization", "Bearer agent-token").Is(t, codes.OK, outcome)
		got := fmt.Sprint(testbed.Field(a.Reply, "freeze_id"), a.Header.Get("region"), a.Trailer.Get("receipt"), a.Trailer.Get("proof-bin"))
		if got != "f1[north] [r1] [\x00\xff]" {
			t.Errorf("the %s call got %q", outcome, got)
		}
	}
	freeze("executed")
	freeze("replayed")
	s.Crash()
	channel = testbed.Dial(t, s.Listen, grpc.WithDefaultCallOptions(grpc.UseCompressor("gzip")))
	freeze("replayed")

	sagaIs(t, s.Abort("trip"), "undone: undone")
	bank.Saw(t, "Freeze", "Release")
	for _, call := range bank.Seen() {
		if call.Metadata.Get("sidecar-run") != nil || fmt.Sprint(call.Metadata.Get("authorization")) != "[Bearer agent-token]" {
			t.Errorf("%s has the metadata %v", call.Method, call.Metadata)
		}
	}
	if released := testbed.Field(bank.Seen()[1].Message, "freeze_id"); released != "f1" {
		t.Errorf("%q was released", released)
	}
}

func TestConcurrentGRPCCallsOnOneConnectionHappenOnceEach(t *testing.T) {
	t.Parallel()
	bank, _, channel := startBank(t, "", freezeRoute, nil)
	const trips, retries = 100, 4 // more than the streams of one connection
	var wg sync.WaitGroup
	for i := range trips * retries {
		wg.Go(func() {
			trip := fmt.Sprint("trip-", i%trips)
			a := channel.Call(t.Context(), "Freeze", `{"trip":"`+trip+`"}`, "idempotency-key", trip)
			if a.Status.Code() != codes.OK || testbed.Field(a.Reply, "trip") != trip {
				t.Errorf("%s got %v and %v", trip, a.Status, a.Reply)
			}
		})
	}
	wg.Wait()
	if len(bank.Seen()) != trips {
		t.Errorf("the bank saw %d calls, want %d", len(bank.Seen()), trips)
	}
}

func TestGRPCMessagesAreComparedByTheirValues(t *testing.T) {
	t.Parallel()
	bank, _, channel := startBank(t, "", freezeRoute, nil)
	const rich = `{"trip":"oslo","amount":"9007199254740993","kind":"TRAVEL","labels":{"a":"1","b":"2","c":"3"},"parts":[{"rate":0.5}],"blob":"AP8=",` +
		`"due":"2030-01-01T00:00:00Z","extra":{"@type":"type.googleapis.com/google.protobuf.Timestamp","value":"2031-01-01T00:00:00Z"}}`
	channel.Call(t.Context(), "Freeze", rich, "idempotency-key", "k").Is(t, codes.OK, "executed")
	for range 5 { // a map's entries come in any order
		channel.Call(t.Context(), "Freeze", rich, "idempotency-key", "k").Is(t, codes.OK, "replayed")
	}
	channel.Call(t.Context(), "Freeze", strings.Replace(rich, "993", "992", 1), "idempotency-key", "k").Is(t, codes.InvalidArgument, "key-reused")
	bank.Saw(t, "Freeze")
	if !proto.Equal(bank.Seen()[0].Message, testbed.BankMessage("Request", rich)) {
		t.Errorf("the bank got %v", bank.Seen()[0].Message)
	}
}

// A message leaves out a boolean that is false, so the second call names none.
func TestTheLastGRPCCallOfOnOffOnIsNotReplayed(t *testing.T) {
	t.Parallel()
	_, _, channel := startBank(t, "", freezeRoute, nil)
	in := []string{"sidecar-run", "trip", "sidecar-attempt", "1"}
	channel.Call(t.Context(), "Freeze", `{"trip":"oslo","urgent":true}`, in...).Is(t, codes.OK, "executed")
	channel.Call(t.Context(), "Freeze", `{"trip":"oslo","urgent":false}`, in...).Is(t, codes.OK, "executed")
	channel.Call(t.Context(), "Freeze", `{"trip":"oslo","urgent":true}`, in...).Is(t, codes.FailedPrecondition, "possible-duplicate")
}

func TestEachGRPCStatusIsClassedByWhetherTheCallCanHaveHappened(t *testing.T) {
	t.Parallel()
	bank, _, channel := startBank(t, "", freezeRoute, func(_ context.Context, call testbed.RPC, _ *dynamicpb.Message) error {
		var code codes.Code
		startMust(t, code.UnmarshalJSON([]byte(testbed.Field(call.Message, "amount"))))
		return status.Error(code, testbed.Field(call.Message, "trip"))
	})
	for _, tc := range []struct {
		outcome, message string
		codes            []codes.Code
	}{
		{"rejected", "nein, 100 % sicher é", []codes.Code{
			codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.ResourceExhausted,
			codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.Unimplemented, codes.Unauthenticated,
		}},
		{"unknown", "perhaps", []codes.Code{codes.Canceled, codes.Unknown, codes.DeadlineExceeded, codes.Internal, codes.Unavailable, codes.DataLoss}},
		{"unknown", "grpc: trying to send message larger than max", []codes.Code{codes.ResourceExhausted}},
	} {
		for _, code := range tc.codes {
			request, before := fmt.Sprintf(`{"trip":%q,"amount":%d}`, tc.message, code), len(bank.Seen())
			call := func() testbed.RPCAnswer {
				return channel.Call(t.Context(), "Freeze", request, "idempotency-key", fmt.Sprint(tc.outcome, code))
			}
			if first := call().Is(t, code, tc.outcome); first.Status.Message() != tc.message || first.Get("receipt") == "" {
				t.Errorf("%s came as %q with %v", code, first.Status.Message(), first.Trailer)
			}
			sends := 2
			if tc.outcome == "unknown" {
				call().Is(t, codes.Unknown, "outcome-unknown")
				sends = 1
			} else {
				call().Is(t, code, "rejected")
			}
			if got := len(bank.Seen()) - before; got != sends {
				t.Errorf("after %s the bank saw %d calls, want %d", code, got, sends)
			}
		}
	}
}

func TestAGRPCClientsOwnRetryPolicyMakesNoDuplicate(t *testing.T) {
	t.Parallel()
	bank, s, _ := startBank(t, "", freezeRoute, failFirst(status.Error(codes.Unavailable, "the connection to the database broke")))
	channel := testbed.Dial(t, s.Listen, grpc.WithDefaultServiceConfig(`{"methodConfig":[{"name":[{}],"retryPolicy":
		{"maxAttempts":5,"initialBackoff":"0.01s","maxBackoff":"0.01s","backoffMultiplier":1,"retryableStatusCodes":["UNAVAILABLE"]}}]}`))
	channel.Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.Unknown, "outcome-unknown")
	bank.Saw(t, "Freeze")
}

func TestALookupSettlesAGRPCCallByItsMark(t *testing.T) {
	t.Parallel()
	bank, s, channel := startBank(t, "", freezeRoute+`
    mark: {body.reference: "${effect.id}"}
    lookup:
      rpc: bank.Budget/Find
      message: {reference: "${effect.id}"}
      found: lookup.body.freeze_id != ""
`, failFirst(status.Error(codes.Internal, "lost")))
	first := channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip")
	retry := channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip").Is(t, codes.OK, "recovered")
	sagaIs(t, s.Abort("trip"), "undone: undone")
	bank.Saw(t, "Freeze", "Find", "Release")
	seen, effect := bank.Seen(), first.Get("sidecar-effect")
	if testbed.Field(seen[0].Message, "reference") != effect || testbed.Field(seen[1].Message, "reference") != effect || testbed.Field(retry.Reply, "freeze_id") != "f2" {
		t.Errorf("effect %s: the bank saw %v, and the retry got %v", effect, seen, retry.Reply)
	}
}

func TestGuardsApplyToGRPCCalls(t *testing.T) {
	t.Parallel()
	bank, s, channel := startBank(t, "unmatched: deny", `
routes:
  - name: freeze
    match: rpc bank.Budget/Freeze
    require: request.body.amount <= 1000
    upstream_key: {field: reference}
    defer: {body: {freeze_id: later}}
`, nil)
	channel.Call(t.Context(), "Other", "{}").Is(t, codes.PermissionDenied, "no-route")
	channel.Call(t.Context(), "Find", "{}").Is(t, codes.OK, "")
	channel.Call(t.Context(), "Freeze", `{"amount":1001}`).Is(t, codes.FailedPrecondition, "requirement-failed")
	if a := channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip").Is(t, codes.OK, "deferred"); testbed.Field(a.Reply, "freeze_id") != "later" {
		t.Errorf("the deferred call got %v", a.Reply)
	}
	bank.Saw(t, "Find")
	s.Crash()
	s.Call("POST", "/_sidecar/runs/trip/commit", "")
	sagaBecomes(t, s, "trip", "committed: done")
	bank.Saw(t, "Find", "Freeze")
	if sent := bank.Seen()[1].Message; testbed.Field(sent, "amount") != "900" || testbed.Field(sent, "reference") == "" {
		t.Errorf("the commit sent %v", sent)
	}
}

func TestAnUndoThatAGRPCServerDeclinesIsNotCalledUndone(t *testing.T) {
	t.Parallel()
	_, s, channel := startBank(t, "", freezeRoute, func(_ context.Context, call testbed.RPC, _ *dynamicpb.Message) error {
		if call.Method == "Release" {
			return status.Error(codes.NotFound, "no such freeze")
		}
		return nil
	})
	channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip").Is(t, codes.OK, "executed")
	if run := s.Abort("trip"); run.State == "undone" && len(run.NotUndone) == 0 || !strings.Contains(fmt.Sprint(run), "NOT_FOUND") {
		t.Errorf("the run is %+v", run)
	}
}

func TestAGRPCStreamPassesMessageByMessage(t *testing.T) {
	t.Parallel()
	bank, _, channel := startBank(t, "", "routes: [{name: all, match: rpc bank.Budget/*}]", nil)
	for range 2 {
		stream, err := channel.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/bank.Budget/Chat")
		startMust(t, err)
		for _, trip := range []string{"oslo", strings.Repeat("long", 1<<18), "oslo"} {
			reply := testbed.BankMessage("Reply", "{}")
			startMust(t, errors.Join(stream.SendMsg(testbed.BankMessage("Request", `{"trip":"`+trip+`"}`)), stream.RecvMsg(reply)))
			if testbed.Field(reply, "trip") != trip {
				t.Fatalf("got %.40s", reply)
			}
		}
		startMust(t, stream.CloseSend())
		if err := stream.RecvMsg(testbed.BankMessage("Reply", "{}")); !errors.Is(err, io.EOF) || len(stream.Trailer().Get("receipt")) != 3 {
			t.Errorf("the stream ended with %v and %v", err, stream.Trailer())
		}
	}
	bank.Saw(t, "Chat", "Chat", "Chat", "Chat", "Chat", "Chat")
}

func TestAStreamsErrorAndItsCancellationPassThrough(t *testing.T) {
	t.Parallel()
	arrived, cancelled := make(chan bool), make(chan bool)
	_, _, channel := startBank(t, "", freezeRoute, func(ctx context.Context, call testbed.RPC, _ *dynamicpb.Message) error {
		if testbed.Field(call.Message, "trip") == "waits" {
			close(arrived)
			<-ctx.Done()
			close(cancelled)
		}
		return status.Error(codes.OutOfRange, "enough")
	})
	open := func(ctx context.Context, trip string) grpc.ClientStream {
		stream, err := channel.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/bank.Budget/Chat")
		startMust(t, err)
		startMust(t, stream.SendMsg(testbed.BankMessage("Request", `{"trip":"`+trip+`"}`)))
		return stream
	}
	if err := open(t.Context(), "fails").RecvMsg(testbed.BankMessage("Reply", "{}")); status.Code(err) != codes.OutOfRange {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	open(ctx, "waits")
	<-arrived
	cancel()
	<-cancelled
}

func TestGRPCWorksWithTLSByEveryWayIn(t *testing.T) {
	t.Parallel()
	bank := testbed.NewSecureBank(t, nil)
	s := testbed.Start(t, bank.Config("listen: '127.0.0.1:0'", freezeRoute))
	trusting := grpc.WithTransportCredentials(credentials.NewTLS(connectTrusting(t, filepath.Join(s.DataDir(), "ca.pem"), "bank.test")))
	tunnel := grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return connectTo(t, s, "bank.test:443"), nil })
	testbed.Dial(t, "passthrough:///bank.test:443", trusting, tunnel).Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.OK, "executed")
	testbed.Dial(t, s.Listen).Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.OK, "replayed")
	testbed.Dial(t, s.Listens["bank"]).Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.OK, "replayed")
	testbed.Dial(t, s.Listens["bank"], trusting).Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.OK, "replayed")
	bank.Saw(t, "Freeze")
}

// rawCodec sends a message's bytes as they are.
type rawCodec struct{}

func (rawCodec) Name() string                    { return "proto" }
func (rawCodec) Marshal(v any) ([]byte, error)   { return v.([]byte), nil }
func (rawCodec) Unmarshal(_ []byte, _ any) error { return nil }

func TestAGRPCCallThatCannotBeReadIsRefusedByName(t *testing.T) {
	t.Parallel()
	bank, s, _ := startBank(t, "", "limits: {request_body: 1MiB, json_depth: 20}"+freezeRoute, nil)
	channel := testbed.Dial(t, s.Listen, grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{})))
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	var deep []byte
	for range 30 {
		deep = field(7, deep)
	}
	for _, tc := range []struct {
		method  string
		message []byte
		code    codes.Code
		problem string
		words   string
	}{
		{"Thaw", []byte{}, codes.Unimplemented, "not-found", "bank.Budget/Thaw"},
		{"Freeze", []byte{0x0a, 0x7f}, codes.InvalidArgument, "bad-request", "not a valid bank.Request"},
		{"Freeze", field(1, []byte{0xff}), codes.InvalidArgument, "bad-request", "UTF-8"},
		{"Freeze", field(99, []byte("new")), codes.InvalidArgument, "bad-request", "no field number 99"},
		{"Freeze", deep, codes.ResourceExhausted, "too-large", "limits.json_depth"},
		{"Freeze", []byte(strings.Repeat(string(field(7, nil)), 100_001)), codes.ResourceExhausted, "too-large", "100000 values"},
		{"Freeze", field(8, make([]byte, 2<<20)), codes.ResourceExhausted, "too-large", "limits.request_body"},
	} {
		if a := channel.Call(t.Context(), tc.method, tc.message).Is(t, tc.code, tc.problem); !strings.Contains(a.Status.Message(), tc.words) {
			t.Errorf("%q lacks %q", a.Status.Message(), tc.words)
		}
	}
	compressing := testbed.Dial(t, s.Listen, grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{}), grpc.UseCompressor("gzip")))
	compressing.Call(t.Context(), "Freeze", field(8, make([]byte, 2<<20))).Is(t, codes.ResourceExhausted, "too-large")
	bank.Saw(t)
}

func TestAReplayKeepsTheFieldsThatTheDescriptorsLack(t *testing.T) {
	t.Parallel()
	newer := protowire.AppendString(protowire.AppendTag(nil, 77, protowire.BytesType), "newer")
	_, _, channel := startBank(t, "", freezeRoute, func(_ context.Context, _ testbed.RPC, reply *dynamicpb.Message) error {
		reply.SetUnknown(newer)
		return nil
	})
	for _, outcome := range []string{"executed", "replayed"} {
		if a := channel.Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.OK, outcome); string(a.Reply.GetUnknown()) != string(newer) {
			t.Errorf("the %s call got %v", outcome, a.Reply)
		}
	}
}

func TestNoUndoIsBuiltFromAFieldThatHasAnotherTypeThanInTheDescriptors(t *testing.T) {
	t.Parallel()
	asNumber := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), 7)
	var releases atomic.Int32
	_, s, channel := startBank(t, "", freezeRoute, func(_ context.Context, call testbed.RPC, reply *dynamicpb.Message) error {
		if call.Method == "Release" {
			releases.Add(1)
		}
		reply.Reset()
		reply.SetUnknown(asNumber)
		return nil
	})
	for _, outcome := range []string{"executed", "replayed"} {
		if a := channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip").Is(t, codes.OK, outcome); string(a.Reply.GetUnknown()) != string(asNumber) {
			t.Errorf("the %s call got %v", outcome, a.Reply)
		}
	}
	if run := s.Abort("trip"); run.State != "stuck" || releases.Load() != 0 {
		t.Errorf("after %d releases, the run is %+v", releases.Load(), run)
	}
}

func TestARuleAboutGRPCErrorsLeavesASuccessAlone(t *testing.T) {
	t.Parallel()
	_, _, channel := startBank(t, "", freezeRoute+`    outcome: {rejected: 'response.body.status == "UNAVAILABLE"'}`, failFirst(status.Error(codes.Unavailable, "starting")))
	channel.Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.Unavailable, "rejected")
	channel.Call(t.Context(), "Freeze", freezeOslo).Is(t, codes.OK, "executed")
}

func TestCheckNamesAMistakeInAGRPCConfig(t *testing.T) {
	t.Parallel()
	bank := testbed.NewBank(t, nil)
	source := filepath.Join(t.TempDir(), "bank.proto")
	startMust(t, os.WriteFile(source, []byte("syntax = \"proto3\";\npackage bank;\n"), 0o600))
	route := func(settings string) string { return bank.Config("", "routes: [{name: r, "+settings+"}]") }
	for config, words := range map[string]string{
		strings.Replace(bank.Config("", ""), "bank.binpb", "gone.binpb", 1):                                           "gone.binpb",
		strings.Replace(bank.Config("", ""), bank.Descriptors, source, 1):                                             "--descriptor_set_out",
		"upstreams: {bank: {url: 'http://127.0.0.1:1/api', protocol: grpc, descriptors: '" + bank.Descriptors + "'}}": "has no path",
		route("match: rpc bank.Budget/Frieze"):                                                                        "bank.Budget/Frieze",
		route("match: rpc bank.Budget/Chat"):                                                                          "streaming",
		route("match: rpc other.*"):                                                                                   "no unary method like other.*",
		route("match: POST /freezes"):                                                                                 "`rpc`",
		route("match: rpc bank.Budget/Freeze, key: [request.body.freezeId]"):                                          "freeze_id",
		route("match: rpc bank.Budget/Freeze, undo: {rpc: bank.Budget/Thaw}"):                                         "bank.Budget/Thaw",
		route("match: rpc bank.Budget/Freeze, undo: {rpc: bank.Budget/Release, message: {freezer: 'one'}}"):           "freezer",
		route("match: rpc bank.Budget/Freeze, undo: {request: DELETE /freezes}"):                                      "rpc and message",
	} {
		if out, err := testbed.New(t, config).Command("check"); err == nil || !strings.Contains(out, words) {
			t.Errorf("%s\ngave %v: %s\nwant %q", config, err, out, words)
		}
	}
}

func TestTheFirstGRPCCallToAHostThatIsNoUpstreamPassesAsUnderLearn(t *testing.T) {
	t.Parallel()
	bank := testbed.NewBank(t, nil)
	s := testbed.Start(t, "upstreams: {}")
	request, err := http.NewRequest(http.MethodPost, "http://"+bank.Address+"/bank.v1.Bank/Absent", strings.NewReader("\x00\x00\x00\x00\x00"))
	startMust(t, err)
	request.Header.Set("Content-Type", "application/grpc")
	response, err := (&http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: s.Listen})}).RoundTrip(request)
	startMust(t, err)
	defer func() { _ = response.Body.Close() }()
	if code := response.Header.Get("Sidecar-Code"); code != "" || response.StatusCode != http.StatusOK {
		t.Errorf("the call got %d %s, and not the server's own response", response.StatusCode, code)
	}
}
