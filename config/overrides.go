package config

import (
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// override applies environment variables and flags to the file. store.dir is SIDECAR_STORE_DIR and --store-dir.
//
// Viper does the layering, but not the reading of the file: it would lose the case of keys, the
// spelling of numbers and the lines.
func override(root *Node, flags *pflag.FlagSet) error {
	paths := scalarPaths(reflect.TypeFor[Config](), nil)
	for _, u := range root.get("upstreams").fields() {
		paths = append(paths, scalarPaths(reflect.TypeFor[Upstream](), []string{"upstreams", u.Name.Value})...)
	}
	underscores := strings.NewReplacer("-", "_", ".", "_")
	layers := viper.New()
	for _, path := range paths {
		key := underscores.Replace(strings.Join(path, "_"))
		source := "SIDECAR_" + strings.ToUpper(key)
		if err := layers.BindEnv(key, source); err != nil {
			return err
		}
		if flag := flags.Lookup(strings.ReplaceAll(key, "_", "-")); flag != nil && flag.Changed {
			source = "--" + flag.Name
			if err := layers.BindPFlag(key, flag); err != nil {
				return err
			}
		}
		if layers.IsSet(key) {
			root.set(path, &Node{Kind: String, Text: layers.GetString(key), Pos: Pos{Source: source}})
		}
	}
	return nil
}

func scalarPaths(t reflect.Type, prefix []string) [][]string {
	var paths [][]string
	for _, s := range settingsOf(t) {
		path := append(slices.Clone(prefix), s.name)
		switch {
		case isScalar(s.Type), s.Type == reflect.TypeFor[Read](), s.Type == reflect.TypeFor[Key](), s.Type == reflect.TypeFor[*int]():
			paths = append(paths, path)
		case s.Type.Kind() == reflect.Struct:
			paths = append(paths, scalarPaths(s.Type, path)...)
		}
	}
	return paths
}

// set puts value at path. It leaves a node of the wrong kind alone, for the decoder to report.
func (n *Node) set(path []string, value *Node) {
	if n.Kind == Null {
		n.Kind = Map
	}
	if n.Kind != Map {
		return
	}
	child := n.get(path[0])
	if child == nil {
		child = &Node{Kind: Null, Pos: value.Pos}
		n.add(Text{path[0], value.Pos}, child)
	}
	if len(path) == 1 {
		*child = *value
	} else {
		child.set(path[1:], value)
	}
}
