package grpc

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// This file converts messages to and from JSON. It differs from protobuf's own mapping in two ways, for the sake of
// expressions: fields have the names of the .proto file, and 64-bit integers are numbers.

// maxValues bounds the fields and list items of a message, each of which takes hundreds of bytes once it is parsed.
const maxValues = 100_000

var (
	errTooLarge = errors.New("it is larger than limits.request_body once it is decompressed")
	errTooMany  = fmt.Errorf("it has more than %d values", maxValues)
	errTooDeep  = errors.New("it nests deeper than limits.json_depth")
	errCutOff   = errors.New("it is cut off, or is not a protocol buffer")
)

func isPastLimit(err error) bool {
	return errors.Is(err, errTooLarge) || errors.Is(err, errTooMany) || errors.Is(err, errTooDeep)
}

func isWellKnown(message protoreflect.MessageDescriptor) bool {
	return message.ParentFile().Package() == "google.protobuf"
}

// measure counts a message's values without parsing it.
func measure(message protoreflect.MessageDescriptor, content []byte, depthLeft int, values *int) error {
	if depthLeft < 0 {
		return errTooDeep
	}
	for len(content) > 0 {
		number, kind, size := protowire.ConsumeField(content)
		if size < 0 {
			return errCutOff
		}
		*values++
		if field := message.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(content)
			inner, _ := protowire.ConsumeBytes(content[tagSize:])
			if field.Message() != nil {
				if err := measure(field.Message(), inner, depthLeft-1, values); err != nil {
					return err
				}
			} else if field.Kind() != protoreflect.StringKind && field.Kind() != protoreflect.BytesKind {
				*values += len(inner) / 8 // packed numbers are cheap
			}
		}
		if *values > maxValues {
			return errTooMany
		}
		content = content[size:]
	}
	return nil
}

// jsonForm says what JSON has of the fields that a message did not carry.
type jsonForm int

const (
	// onlyCarried is for requests, so that a new field in the descriptors does not make a retry differ from its first call.
	onlyCarried jsonForm = iota
	withDefaults
	withDefaultsAndDoubts
)

// toJSON leaves out the fields that the descriptors lack, and names the first of them in unknown.
func (p Protocol) toJSON(descriptor protoreflect.MessageDescriptor, content []byte, form jsonForm) (_ []byte, unknown, err error) {
	if err := measure(descriptor, content, p.Limits.Depth-1, new(int)); err != nil {
		return nil, nil, err
	}
	message := dynamicpb.NewMessage(descriptor)
	if err := (proto.UnmarshalOptions{AllowPartial: true, Resolver: p.types}).Unmarshal(content, message); err != nil {
		return nil, nil, err
	}
	w := jsonWriter{Protocol: p, form: form, out: make([]byte, 0, 2*len(content)+64)}
	w.message(message)
	return w.out, w.unknown, w.err
}

func (p Protocol) fromJSON(descriptor protoreflect.MessageDescriptor, content []byte, dropUnknown bool) ([]byte, error) {
	message := dynamicpb.NewMessage(descriptor)
	if err := (protojson.UnmarshalOptions{AllowPartial: true, DiscardUnknown: dropUnknown, Resolver: p.types}).Unmarshal(content, message); err != nil {
		cause := err.Error() // such as: proto: (line 1:9): invalid value for int64 field amount: "text"
		_, cause, _ = strings.Cut(cause, "): ")
		cause, _, _ = strings.Cut(cause, ": ") // the value may be a secret
		return nil, fmt.Errorf("it is not a valid %s: %s", descriptor.FullName(), cause)
	}
	return proto.MarshalOptions{AllowPartial: true, Deterministic: true}.Marshal(message)
}

type jsonWriter struct {
	Protocol
	form         jsonForm
	out          []byte
	unknown, err error
}

func (w *jsonWriter) message(m protoreflect.Message) {
	descriptor := m.Descriptor()
	w.noteUnknown(m)
	if isWellKnown(descriptor) {
		w.wellKnown(m)
		return
	}
	var fields []protoreflect.FieldDescriptor
	for field := range m.Range { // with the extensions
		fields = append(fields, field)
	}
	for i := 0; w.form != onlyCarried && i < descriptor.Fields().Len(); i++ {
		if field := descriptor.Fields().Get(i); !field.HasPresence() && !m.Has(field) {
			fields = append(fields, field)
		}
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return int(a.Number() - b.Number()) })
	var inDoubt [][]byte
	if w.form == withDefaultsAndDoubts {
		inDoubt = fieldsInDoubt(m)
	}
	w.sequence("{}", len(fields)+min(len(inDoubt), 1), func(i int) {
		if i == len(fields) {
			w.name(FieldsInDoubt)
			w.sequence("[]", len(inDoubt), func(j int) { w.out = append(w.out, inDoubt[j]...) })
			return
		}
		w.name(fields[i].TextName())
		w.field(fields[i], m.Get(fields[i]))
	})
}

// noteUnknown fails on a known field that has come with another type. Its default value would otherwise be read in its place.
func (w *jsonWriter) noteUnknown(m protoreflect.Message) {
	for rest := m.GetUnknown(); len(rest) > 0 && w.err == nil; {
		number, _, size := protowire.ConsumeField(rest) // the message has been parsed, so its fields are whole
		if field := m.Descriptor().Fields().ByNumber(number); field != nil {
			w.err = fmt.Errorf("%s has another type than in %s, which may be out of date", field.FullName(), w.File)
		} else if w.unknown == nil {
			w.unknown = fmt.Errorf("%s has no field number %d in %s, which may be out of date", m.Descriptor().FullName(), number, w.File)
		}
		rest = rest[size:]
	}
}

func (w *jsonWriter) wellKnown(m protoreflect.Message) {
	if m.Descriptor().Name() == "Any" { // protojson would drop the unknown fields of what it holds
		fields := m.Descriptor().Fields()
		if held, err := w.types.FindMessageByURL(m.Get(fields.ByNumber(1)).String()); err == nil {
			inner := w.Protocol
			inner.Limits.Depth /= 2 // each Any is converted twice, so few may nest
			_, unknown, err := inner.toJSON(held.Descriptor(), m.Get(fields.ByNumber(2)).Bytes(), onlyCarried)
			w.unknown, w.err = cmp.Or(w.unknown, unknown), cmp.Or(w.err, err)
		}
	}
	if w.err != nil {
		return
	}
	content, err := protojson.MarshalOptions{UseProtoNames: true, AllowPartial: true, Resolver: w.types}.Marshal(m.Interface())
	compact := jsontext.Value(content)
	w.err = cmp.Or(err, compact.Compact()) // protojson varies its white space
	w.out = append(w.out, compact...)
}

func (w *jsonWriter) sequence(brackets string, length int, write func(i int)) {
	w.out = append(w.out, brackets[0])
	for i := range length {
		if i > 0 {
			w.out = append(w.out, ',')
		}
		write(i)
	}
	w.out = append(w.out, brackets[1])
}

func (w *jsonWriter) name(name string) { w.out = append(append(w.out, payload.Quote(name)...), ':') }

func (w *jsonWriter) field(field protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch {
	case field.IsList():
		w.sequence("[]", v.List().Len(), func(i int) { w.value(field, v.List().Get(i)) })
	case field.IsMap():
		entries := map[string]protoreflect.Value{}
		for key, value := range v.Map().Range {
			entries[key.String()] = value
		}
		keys := slices.Sorted(maps.Keys(entries))
		w.sequence("{}", len(keys), func(i int) {
			w.name(keys[i])
			w.value(field.MapValue(), entries[keys[i]])
		})
	default:
		w.value(field, v)
	}
}

func (w *jsonWriter) value(field protoreflect.FieldDescriptor, v protoreflect.Value) {
	switch value := v.Interface().(type) {
	case protoreflect.Message:
		w.message(value)
	case string:
		var err error
		w.out, err = jsontext.AppendQuote(w.out, value)
		if err != nil {
			w.err = fmt.Errorf("the field %s is not valid UTF-8", field.Name())
		}
	case []byte:
		w.out = append(base64.StdEncoding.AppendEncode(append(w.out, '"'), value), '"')
	case protoreflect.EnumNumber:
		if named := field.Enum().Values().ByNumber(value); named != nil {
			w.out = strconv.AppendQuote(w.out, string(named.Name()))
		} else {
			w.out = fmt.Append(w.out, int32(value))
		}
	case float32:
		w.float(float64(value), 32)
	case float64:
		w.float(value, 64)
	default: // a boolean or an integer
		w.out = fmt.Append(w.out, value)
	}
}

func (w *jsonWriter) float(value float64, bits int) {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		w.out = strconv.AppendQuote(w.out, strings.NewReplacer("+Inf", "Infinity", "-Inf", "-Infinity").Replace(fmt.Sprint(value)))
		return
	}
	w.out = strconv.AppendFloat(w.out, value, 'g', -1, bits)
}
