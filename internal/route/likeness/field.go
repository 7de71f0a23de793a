package likeness

import (
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

// role is the part that a field plays in a call.
type role byte

const (
	target     role = iota // identifies the call, so both requests must have it
	choice                 // an enum or a boolean, which one request may leave out
	prose                  // is compared by its words
	empty                  // has no value
	incidental             // may differ on a retry, but might also tell two calls apart
	noise                  // differs on any send
)

// shape is the kind of value that a field was recognised as.
type shape byte

const (
	otherShape shape = iota
	numberShape
	timeShape
	phoneShape
	booleanShape
)

// field is a field of a request, with its meaning.
type field struct {
	*fingerprint.Field
	name  string
	kind  nameKind
	role  role
	shape shape
	// exact is equal for spellings that surely mean one value. loose is equal for all that may.
	exact, loose string
	// detail is what loose leaves out and a spelling may not say: a unit, the order of day and month, or an area code.
	detail string
}

// classify appends the meaning of each field. The result does not depend on the order of the fields.
func classify(fields []field, raw []fingerprint.Field, sentAt time.Time) []field {
	var attributes attributeNames
	for i := range raw {
		fields = append(fields, field{Field: &raw[i], exact: raw[i].Value, loose: raw[i].Value})
		f := &fields[len(fields)-1]
		if i < 2 || strings.HasPrefix(f.Path, "header.") { // the method, the path, and headers that the route says matter
			f.kind = idName
			continue
		}
		f.readName(raw, &attributes)
		f.readValue(sentAt)
		f.markNoise()
	}
	keepSubjectIDs(fields)
	dropStatedCurrency(fields)
	return fields
}

// readName looks through wrappers such as Subject.Data, and Value.StringValue beside a Name.
func (f *field) readName(raw []fingerprint.Field, attributes *attributeNames) {
	parent, name := cutLastName(f.Path)
	f.name, f.kind = name, kindOfName(name)
	for f.kind == wrapperName {
		outer, outerName := cutLastName(parent)
		if label, labelled := attributes.of(parent, raw); labelled {
			outer, outerName = "", label
		} else if outer == "" {
			break
		}
		parent, f.name, f.kind = outer, outerName, kindOfName(outerName)
	}
	if f.kind == wrapperName {
		f.kind = unknownName
	}
}

// attributeNames maps the path of an object to the text of its member "name" or "key". It is filled on first use.
type attributeNames map[string]string

func (a *attributeNames) of(object string, raw []fingerprint.Field) (name string, found bool) {
	if *a == nil {
		*a = attributeNames{}
		for _, f := range raw {
			parent, name := cutLastName(f.Path)
			isLabel := strings.EqualFold(name, "name") || strings.EqualFold(name, "key")
			if isLabel && f.Kind == fingerprint.Text && f.Value > (*a)[parent] && strings.Contains(parent, ".") {
				(*a)[parent] = f.Value
			}
		}
	}
	name, found = (*a)[object]
	return name, found
}
