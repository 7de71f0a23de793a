package grpc

import (
	"cmp"
	"encoding/base64"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is for a response that has fields which the descriptors lack. A field that such a message did not carry is
// in doubt, because its value may be among those fields, under another number.

// FieldsInDoubt is the member in which WithDoubts lists them. No field can have this name.
const FieldsInDoubt = "@in doubt"

// WithDoubts gives an answer's body with the fields in doubt of each message. It reads the message again, so that corrected
// descriptors apply to a stored answer. operation is used if the answer does not name its method.
func (p Protocol) WithDoubts(answer *wire.Response, operation string) []byte {
	encoded, isKept := answer.Header.Lookup(headerMessage)
	if !isKept {
		return answer.Body
	}
	body, err := p.readAgain(cmp.Or(answer.Header.Get(headerMethod), operation), encoded)
	if err != nil {
		return translate.Marshal(translate.Unreadable + err.Error())
	}
	return body
}

func (p Protocol) readAgain(operation, encoded string) ([]byte, error) {
	method, err := p.Method(operation)
	if err != nil {
		return nil, err
	}
	message, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	body, _, err := p.toJSON(method.Output(), message, withDefaultsAndDoubts)
	return body, err
}

// fieldsInDoubt gives their names in JSON. It leaves out the other members of a oneof that has a value.
func fieldsInDoubt(m protoreflect.Message) (names [][]byte) {
	fields := m.Descriptor().Fields()
	for i := 0; len(m.GetUnknown()) > 0 && i < fields.Len(); i++ {
		field := fields.Get(i)
		if oneof := field.ContainingOneof(); !m.Has(field) && (oneof == nil || m.WhichOneof(oneof) == nil) {
			names = append(names, payload.Quote(field.TextName()))
		}
	}
	return names
}
