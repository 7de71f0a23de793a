package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// startMisnumberedBank gives the sidecar descriptors in which the fields of a Reply have these numbers. The bank's own are 1, 2 and 3.
func startMisnumberedBank(t *testing.T, routes string, hook testbed.BankHook, numbers ...int32) (*testbed.Bank, *testbed.Sidecar, testbed.Channel) {
	t.Helper()
	var set descriptorpb.FileDescriptorSet
	startMust(t, proto.Unmarshal(testbed.BankDescriptors, &set))
	for i, field := range set.File[len(set.File)-1].MessageType[1].Field {
		field.Number = &numbers[i]
	}
	content, err := proto.Marshal(&set)
	startMust(t, err)
	bank := testbed.NewBank(t, hook)
	startMust(t, os.WriteFile(bank.Descriptors, content, 0o600))
	s := testbed.Start(t, bank.Config("", routes))
	return bank, s, testbed.Dial(t, s.Listen)
}

func TestNoUndoRestsOnAValueThatAGRPCResponseDidNotCarry(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		route   string
		numbers []int32
	}{
		"an id under another number":     {freezeRoute, []int32{9, 2, 3}},
		"an id under another's number":   {freezeRoute, []int32{3, 2, 1}},
		"an id with a default":           {strings.Replace(freezeRoute, "body.freeze_id", "body.?freeze_id.orValue('none')", 1), []int32{9, 2, 3}},
		"a `when` that reads the id":     {freezeRoute + "      when: response.body.freeze_id != ''\n", []int32{9, 2, 3}},
		"a `when` that looks for it":     {freezeRoute + "      when: \"'released' in response.body\"\n", []int32{9, 2, 3}},
		"a `when` that tests with has()": {freezeRoute + "      when: has(response.body.released)\n", []int32{9, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bank, s, channel := startMisnumberedBank(t, c.route, nil, c.numbers...)
			freeze := channel.Call(t.Context(), "Freeze", `{"amount":900}`, "sidecar-run", "trip").Is(t, codes.OK, "executed")
			run := s.Abort("trip")
			sagaIs(t, run, "stuck: stuck", freeze.Get("sidecar-effect"))
			if !strings.Contains(fmt.Sprint(run), "descriptors") {
				t.Errorf("the run is %+v", run)
			}
			bank.Saw(t, "Freeze")
		})
	}
}

func TestAnUndoIsSentOnceTheDescriptorsAreCorrected(t *testing.T) {
	t.Parallel()
	bank, s, channel := startMisnumberedBank(t, freezeRoute, nil, 9, 2, 3)
	freeze := channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip").Is(t, codes.OK, "executed")
	sagaIs(t, s.Abort("trip"), "stuck: stuck", freeze.Get("sidecar-effect"))
	startMust(t, os.WriteFile(bank.Descriptors, testbed.BankDescriptors, 0o600))
	s.Crash()
	commandShows(t, s, []string{"runs", "retry", "trip"})
	sagaBecomes(t, s, "trip", "undone: undone")
	bank.Saw(t, "Freeze", "Release")
	if id := testbed.Field(bank.Seen()[1].Message, "freeze_id"); id != "f1" {
		t.Errorf("the bank released %q", id)
	}
}

func TestANewerFieldInAGRPCResponseLeavesOnlyWhatItMayHideInDoubt(t *testing.T) {
	t.Parallel()
	for method, want := range map[string]string{"Freeze": "undone: undone", "Release": "undone: done"} {
		bank, s, channel := startBank(t, "", freezeRoute+"    outcome: {rejected: has(response.body.released)}\n", func(_ context.Context, call testbed.RPC, reply *dynamicpb.Message) error {
			if call.Method == method {
				reply.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 77, protowire.VarintType), 0))
			}
			return nil
		})
		channel.Call(t.Context(), "Freeze", freezeOslo, "sidecar-run", "trip").Is(t, codes.OK, "executed")
		if run := s.Abort("trip"); sagaStates(run) != want {
			t.Errorf("with a newer field from %s, the run is %+v", method, run)
		}
		bank.Saw(t, "Freeze", "Release")
	}
}

func TestAValueThatAGRPCResponseDidNotCarryNeverFreesAKey(t *testing.T) {
	t.Parallel()
	for rule, hook := range map[string]testbed.BankHook{
		`outcome: {rejected: "response.body.freeze_id == ''"}`:                                                                     nil,
		`lookup: {rpc: bank.Budget/Find, found: "lookup.body.freeze_id != ''", absent: "lookup.body.freeze_id == ''", settle: 0s}`: failFirst(status.Error(codes.Internal, "late")),
	} {
		bank, _, channel := startMisnumberedBank(t, freezeRoute+"    "+rule+"\n", hook, 9, 2, 3)
		for range 2 {
			channel.Call(t.Context(), "Freeze", freezeOslo)
		}
		for _, call := range bank.Seen()[1:] {
			if call.Method == "Freeze" {
				t.Errorf("with %s, the call was sent twice", rule)
			}
		}
	}
}
