package openapi

import "slices"

// Schema describes a value. The zero Schema has no fields.
type Schema struct {
	document *Document
	value    any
}

// parts gives the schema, and those of its allOf.
func (s Schema) parts() (resolved []object) {
	const maxParts = 100 // the limit also ends reference cycles
	for parts := []any{s.value}; s.document != nil && len(resolved) < min(len(parts), maxParts); {
		part := s.document.resolve(parts[len(resolved)])
		resolved, parts = append(resolved, part), append(parts, part.list("allOf")...)
	}
	return resolved
}

// Fields returns the value's properties, including those of allOf. It leaves out those of oneOf and anyOf.
func (s Schema) Fields() map[string]Schema {
	fields := map[string]Schema{}
	for _, part := range s.parts() {
		for name, value := range s.document.resolve(part["properties"]) {
			fields[name] = Schema{s.document, value}
		}
	}
	return fields
}

// Required lists the fields that the value must have, sorted.
func (s Schema) Required() (names []string) {
	for _, part := range s.parts() {
		for _, item := range part.list("required") {
			if name, isText := item.(string); isText {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Type is such as "string" or "integer", and is "" if the description does not name one type.
func (s Schema) Type() string {
	if s.document == nil {
		return ""
	}
	return s.document.resolve(s.value).text("type")
}

// IsReadOnly reports whether only the server sets the value.
func (s Schema) IsReadOnly() bool { return s.document.resolve(s.value).is("readOnly") }

// IsScalar reports whether the value could be a path parameter. It is false for the zero Schema.
func (s Schema) IsScalar() bool {
	kind := s.Type()
	return s.document != nil && kind != "object" && kind != "array" && kind != "boolean" && len(s.Fields()) == 0
}
