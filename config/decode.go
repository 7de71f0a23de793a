package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

type (
	scalar    interface{ decodeScalar(*Node) error }
	defaulted interface{ setDefaults() }
	namedMap  interface{ named() }
)

// decoder fills the settings from nodes. It goes on after an error, to report them all at once.
type decoder struct {
	errs []error
	seen map[string]bool // a wrong default would otherwise be reported once for each route
	// unknown has the names that were reported as unknown settings.
	unknown map[Text]bool
	// known has the settings of each type, which reflection is slow to list.
	known map[reflect.Type][]setting
}

func newDecoder() *decoder {
	return &decoder{seen: map[string]bool{}, unknown: map[Text]bool{}, known: map[reflect.Type][]setting{}}
}

func (d *decoder) fail(pos Pos, format string, args ...any) {
	if d.isFull() {
		return
	}
	err := pos.Errorf(format, args...)
	if d.seen[err.Error()] {
		return
	}
	if len(d.errs) == MaxMistakes {
		err = ErrMoreMistakes
	}
	d.seen[err.Error()] = true
	d.errs = append(d.errs, err)
}

func (d *decoder) isFull() bool { return len(d.errs) > MaxMistakes }

// decode fills v from n. name is the setting's name, for error messages.
func (d *decoder) decode(v reflect.Value, n *Node, name string) {
	if d.isFull() {
		return
	}
	switch target := v.Addr().Interface().(type) {
	case *Read:
		d.read(target, n, name)
	case **Node:
		*target = n
	case *Key:
		d.key(target, n)
	case **Approval, **Defer:
		d.toggle(v, n, name)
	case namedMap:
		d.named(v, n, name)
	default:
		switch {
		case name == "deadline" && v.Type() == reflect.TypeFor[Duration]() && n.Text == "off":
		case isScalar(v.Type()):
			d.scalar(target, n, name)
		case n.Kind == Null: // as if it were left out; this also switches a default off
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			d.decode(v.Elem(), n, name)
		case v.Kind() == reflect.Slice:
			d.list(v, n, name)
		default:
			d.settings(v, n, name)
		}
	}
}

func isScalar(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[scalar]()) || t.Kind() == reflect.Int || t.Kind() == reflect.Bool
}

func (d *decoder) scalar(target any, n *Node, name string) {
	var err error
	switch {
	case n.Kind == List || n.Kind == Map:
		err = fmt.Errorf("YAML reads this as a %s, but one value is expected; quote the value if it is text", n.Kind)
	case n.Kind == Null || n.Text == "":
		err = errors.New("the value is missing")
	default:
		err = parseScalar(target, n)
	}
	if err != nil {
		d.fail(n.Pos, "%s: %w", name, err)
	}
}

func parseScalar(target any, n *Node) (err error) {
	switch target := target.(type) {
	case scalar:
		return target.decodeScalar(n)
	case *int:
		*target, err = strconv.Atoi(n.Text)
		if err != nil {
			return fmt.Errorf("%q is not a whole number", n.Text)
		}
	case *bool:
		word := strings.ToLower(n.Text)
		*target = slices.Contains([]string{"true", "yes", "on"}, word)
		if !*target && !slices.Contains([]string{"false", "no", "off"}, word) {
			return fmt.Errorf("%q is neither true nor false", n.Text)
		}
	}
	return nil
}

func (d *decoder) key(k *Key, n *Node) {
	switch {
	case n.Kind != List:
		d.scalar(&k.Mode, n, "key")
	case len(n.Items) == 0:
		d.fail(n.Pos, "key: the list is empty; name at least one expression")
	default:
		d.list(reflect.ValueOf(&k.Parts).Elem(), n, "key")
	}
}

func (d *decoder) list(v reflect.Value, n *Node, name string) {
	items := n.Items
	if n.Kind != List {
		if !isScalar(v.Type().Elem()) {
			d.fail(n.Pos, "%s must be a list; begin each item with a dash", name)
			return
		}
		items = []*Node{n}
	}
	if isScalar(v.Type().Elem()) && len(items) > maxListLength {
		d.fail(n.Pos, "%s has more than %d items, the limit for a list", name, maxListLength)
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		if item.Kind == Null {
			d.fail(item.Pos, "%s has an empty item", name)
		}
		d.decode(v.Index(i), item, name)
	}
}

func (d *decoder) named(v reflect.Value, n *Node, name string) {
	if n.Kind != Map && n.Kind != Null {
		d.fail(n.Pos, "%s must be a map of names to values", name)
		return
	}
	for _, f := range n.Fields {
		entry := reflect.New(v.Type().Elem()).Elem()
		entry.Field(0).Set(reflect.ValueOf(f.Name))
		if text, ok := entry.Field(1).Addr().Interface().(*Text); ok && f.Value.Kind == String {
			*text = Text{f.Value.Text, f.Value.Pos} // a header or a form field may be ""
		} else {
			d.decode(entry.Field(1), f.Value, f.Name.Value)
		}
		v.Set(reflect.Append(v, entry))
	}
}

func (d *decoder) settings(v reflect.Value, n *Node, name string) {
	if n.Kind != Map {
		d.fail(n.Pos, "%s must be a map of settings, such as %s: …", name, settingsOf(v.Type())[0].name)
		return
	}
	if target, ok := v.Addr().Interface().(defaulted); ok {
		target.setDefaults()
	}
	if pos := v.FieldByName("Pos"); pos.IsValid() {
		pos.Set(reflect.ValueOf(n.Pos))
	}
	known := d.known[v.Type()]
	if known == nil {
		known = settingsOf(v.Type())
		d.known[v.Type()] = known
	}
	for _, f := range n.Fields {
		if i := slices.IndexFunc(known, func(s setting) bool { return s.name == f.Name.Value }); i >= 0 {
			d.decode(v.FieldByIndex(known[i].Index), f.Value, f.Name.Value)
			continue
		}
		d.failUnknown(f.Name, known)
	}
}

func (d *decoder) failUnknown(name Text, known []setting) {
	if d.isFull() || d.unknown[name] {
		return
	}
	d.unknown[name] = true
	const longestCompared = 64
	meant := settingForAlias(name.Value[:min(len(name.Value), longestCompared)])
	nearest := slices.MinFunc(known, func(a, b setting) int {
		return levenshtein.ComputeDistance(a.name, meant) - levenshtein.ComputeDistance(b.name, meant)
	})
	d.fail(name.Pos, "unknown setting %q; the nearest one here is %q", name.Value, nearest.name)
}

type setting struct {
	name string
	reflect.StructField
}

func settingsOf(t reflect.Type) []setting {
	var settings []setting
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous:
			for _, inner := range settingsOf(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				settings = append(settings, inner)
			}
		case name != "-":
			settings = append(settings, setting{name, f})
		}
	}
	return settings
}
