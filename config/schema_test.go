package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

type schemaNode struct {
	Ref                     string `json:"$ref"`
	Description             string
	Default                 any
	Enum                    []any
	Minimum, Maximum        *int
	AllOf, AnyOf            []*schemaNode
	Items                   *schemaNode
	AdditionalProperties    json.RawMessage
	Properties, Definitions map[string]*schemaNode
}

// settingsIn follows a node to the map of settings in it, and says how that is written around a setting.
func (root *schemaNode) settingsIn(n *schemaNode) (_ *schemaNode, around string) {
	for around = "{%s}"; n != nil && n.Properties == nil; {
		var inner *schemaNode
		switch {
		case n.Ref != "":
			inner = root.Definitions[strings.TrimPrefix(n.Ref, "#/definitions/")]
		case n.AllOf != nil:
			inner = n.AllOf[0]
		case n.Items != nil && n.Items.Properties["token"] != nil:
			inner, around = n.Items, "[{name: a, token: t, %s}]"
		case n.Items != nil:
			inner, around = n.Items, "[{name: r, match: POST /x, %s}]"
		case json.Unmarshal(n.AdditionalProperties, &inner) == nil:
			around = "{a: {<<: {protocol: mcp}, %s}}"
		}
		n = inner
	}
	return n, around
}

// structIn is nil for a setting that holds no others.
func structIn(t reflect.Type) reflect.Type {
	switch {
	case t == reflect.TypeFor[Read]():
		return reflect.TypeFor[Operation]()
	case isScalar(t), t == reflect.TypeFor[Node](), t == reflect.TypeFor[Key]():
		return nil
	case t.Implements(reflect.TypeFor[namedMap]()):
		return structIn(t.Elem().Field(1).Type)
	case t.Kind() == reflect.Struct:
		return t
	}
	return structIn(t.Elem())
}

func TestTheSchemaHasTheSettingsAndTheirDefaultsChoicesAndRanges(t *testing.T) {
	root := new(schemaNode)
	if err := json.Unmarshal([]byte(Schema), root); err != nil {
		t.Fatal(err)
	}
	var compare func(n *schemaNode, of reflect.Value, file string)
	compare = func(n *schemaNode, of reflect.Value, file string) {
		if d, ok := of.Addr().Interface().(defaulted); ok {
			d.setDefaults()
		}
		var names []string
		for _, s := range settingsOf(of.Type()) {
			names = append(names, s.name)
			p := n.Properties[s.name]
			if p == nil {
				continue
			}
			checkSetting(t, p, s.name, of.FieldByIndex(s.Index), file)
			if inner, around := root.settingsIn(p); (inner == nil) != (structIn(s.Type) == nil) {
				t.Errorf("%s holds settings in only one of the schema and the types", s.name)
			} else if inner != nil {
				value := reflect.New(structIn(s.Type)).Elem()
				if s.Type == value.Type() {
					value = of.FieldByIndex(s.Index)
				}
				compare(inner, value, fmt.Sprintf(file, s.name+": "+around))
			}
		}
		if got := slices.Sorted(maps.Keys(n.Properties)); !slices.Equal(got, slices.Sorted(slices.Values(names))) || string(n.AdditionalProperties) != "false" {
			t.Errorf("in %s the schema has %q, want exactly %q", file, got, names)
		}
	}
	compare(root, reflect.New(reflect.TypeFor[Config]()).Elem(), "{%s}")
}

func checkSetting(t *testing.T, p *schemaNode, name string, usual reflect.Value, file string) {
	if p.Description == "" {
		t.Errorf("%s has no description", name)
	}
	if isScalar(usual.Type()) && !usual.IsZero() {
		stated := reflect.New(usual.Type())
		if err := parseScalar(stated.Interface(), &Node{Text: fmt.Sprint(p.Default)}); err != nil || !stated.Elem().Equal(usual) {
			t.Errorf("the schema's default for %s is %v, want %v", name, p.Default, usual)
		}
	}
	complaint := func(value any) string {
		_, err := Parse("f", fmt.Appendf(nil, file, fmt.Sprint(name, ": ", value)))
		return fmt.Sprint(err)
	}
	choices := p.Enum
	if p.AnyOf != nil {
		choices = p.AnyOf[0].Enum
	}
	if want := strings.ReplaceAll(strings.Trim(fmt.Sprint(choices), "[]"), " ", ", "); choices != nil {
		_, listed, _ := strings.Cut(strings.Replace(complaint("other"), "the profiles are", "is not one of", 1), "is not one of: ")
		listed, _, _ = strings.Cut(listed, "\n")
		if listed = strings.TrimSuffix(strings.TrimSuffix(listed, ", ${expression}"), ", [a list of expressions]"); listed != want {
			t.Errorf("the schema's choices for %s are %s, and the sidecar's are %q", name, want, listed)
		}
	}
	if p.Maximum != nil && !strings.Contains(complaint(*p.Maximum+1), fmt.Sprintf("is not between %d and %d", *p.Minimum, *p.Maximum)) {
		t.Errorf("past the schema's range for %s the sidecar says: %s", name, complaint(*p.Maximum+1))
	}
}
