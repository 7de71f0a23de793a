package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate/grpc"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file keeps expressions from taking a field's default for a value that a gRPC response has carried.

// defaultsRule says which fields of a gRPC response can be read although they were not sent.
type defaultsRule int

const (
	defaultsUnlessInDoubt defaultsRule = iota
	allDefaults
	// noEmptyDefaults is for the requests of an undo, in which an empty value addresses nothing. `before` is exempt,
	// since an undo may well restore an empty value.
	noEmptyDefaults
)

// under gives the same bindings with another rule.
func (s *Bindings) under(rule defaultsRule) *Bindings {
	if s.Call.Route.Upstream.Protocol() != wire.GRPC {
		return s
	}
	other := *s
	other.defaults, other.parsed = rule, nil
	return &other
}

// grpcBody takes a successful answer.
func (s *Bindings) grpcBody(protocol grpc.Protocol, answer *wire.Response) ref.Val {
	var operation string
	if answer == s.Response {
		operation = wire.OperationOf(s.Call.Request)
	}
	body, err := payload.Of(answer.Header, protocol.WithDoubts(answer, operation), int64(s.policy.Limits.ResponseBody))
	if err != nil {
		return types.WrapErr(err)
	}
	value := bodyValue(body, s.policy.Limits.JSONDepth+1, nil) // the fields in doubt lie one level deeper
	if fields, isMessage := value.Value().(map[string]any); isMessage {
		return s.grpcMessageOf(fields, s.defaults == noEmptyDefaults && answer != s.Before)
	}
	return value
}

func (s *Bindings) grpcMessageOf(fields map[string]any, hidesEmpty bool) grpcMessage {
	m := grpcMessage{hidesEmpty: hidesEmpty}
	if s.defaults != allDefaults {
		m.inDoubt, _ = fields[grpc.FieldsInDoubt].([]any)
	}
	delete(fields, grpc.FieldsInDoubt)
	for name, value := range fields {
		if inner, isMessage := value.(map[string]any); isMessage {
			fields[name] = s.grpcMessageOf(inner, hidesEmpty)
		}
		items, _ := value.([]any)
		for i, item := range items {
			if inner, isMessage := item.(map[string]any); isMessage {
				items[i] = s.grpcMessageOf(inner, hidesEmpty)
			}
		}
	}
	m.Mapper = types.NewStringInterfaceMap(types.DefaultTypeAdapter, fields)
	return m
}

// grpcMessage is a message as expressions see it.
type grpcMessage struct {
	traits.Mapper
	inDoubt    []any
	hidesEmpty bool
}

const hiddenValueAdvice = "the response has fields that the descriptors lack; make that file again"

// Find fails on a field in doubt. So has() and .?name cannot take that field for absent either.
func (m grpcMessage) Find(key ref.Val) (ref.Val, bool) {
	if name, isName := key.(types.String); isName && slices.Contains(m.inDoubt, any(string(name))) {
		return types.NewErr("%s is not known, because %s", name, hiddenValueAdvice), false
	}
	value, found := m.Mapper.Find(key)
	if zeroer, canBeEmpty := value.(traits.Zeroer); m.hidesEmpty && canBeEmpty && value.Type() != types.BoolType && zeroer.IsZeroValue() {
		return nil, false
	}
	return value, found
}

func (m grpcMessage) Contains(key ref.Val) ref.Val {
	value, found := m.Find(key)
	if types.IsError(value) {
		return value
	}
	return types.Bool(found)
}

// checkWhole refuses a message that would be written with a default in place of a value.
func checkWhole(value traits.Mapper) error {
	if m, isMessage := value.(grpcMessage); isMessage && len(m.inDoubt) > 0 {
		return errors.New("a message is not known as a whole, because " + hiddenValueAdvice)
	}
	return nil
}

// renderForUndo is render for a request of an undo.
func (t *requestTemplate) renderForUndo(s *Bindings) (*wire.Request, error) {
	req, err := t.render(s.under(noEmptyDefaults))
	if err != nil && s.Call.Route.Upstream.Protocol() == wire.GRPC && strings.Contains(err.Error(), "no such key") {
		return nil, fmt.Errorf("%w; a gRPC message does not carry an empty field, so check the descriptors, or read a field that may be empty as .?name.orValue(…)", err)
	}
	return req, err
}

// doubtInMessage says why s.Undo may hide a failure in fields that the descriptors lack. It gives "" if it cannot.
func (s *Bindings) doubtInMessage() string {
	protocol, isGRPC := s.Call.Route.Upstream.Translation.(grpc.Protocol)
	if !isGRPC {
		return ""
	}
	if m, isMessage := s.grpcBody(protocol, s.Undo).(grpcMessage); isMessage && len(m.inDoubt) > 0 {
		return fmt.Sprintf("its %s is not known, because %s", m.inDoubt[0], hiddenValueAdvice)
	}
	return ""
}
