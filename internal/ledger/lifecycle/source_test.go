package lifecycle

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// The tests read the names of the states and the events from the source, so that a new one cannot be left out.

// constant is a state's name in Go, and the comment beside it.
type constant struct{ name, meaning string }

func inspectSource(t *testing.T, visit func(ast.Decl)) {
	t.Helper()
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			visit(decl)
		}
	}
}

// constantsOf lists a type's constants, each at the index of its value.
func constantsOf[S State | RunState](t *testing.T) (constants []constant) {
	t.Helper()
	inspectSource(t, func(decl ast.Decl) {
		group, _ := decl.(*ast.GenDecl)
		if group == nil || group.Tok != token.CONST {
			return
		}
		if kind, _ := group.Specs[0].(*ast.ValueSpec).Type.(*ast.Ident); kind == nil || kind.Name != reflect.TypeFor[S]().Name() {
			return
		}
		for _, spec := range group.Specs {
			value := spec.(*ast.ValueSpec)
			constants = append(constants, constant{value.Names[0].Name, strings.TrimSpace(value.Comment.Text())})
		}
	})
	return constants
}

// declaredEvents lists the types that have an apply method.
func declaredEvents(t *testing.T) (names []string) {
	t.Helper()
	inspectSource(t, func(decl ast.Decl) {
		if method, _ := decl.(*ast.FuncDecl); method != nil && method.Name.Name == "apply" {
			names = append(names, method.Recv.List[0].Type.(*ast.Ident).Name)
		}
	})
	return names
}

func nameOf(event any) string { return reflect.TypeOf(event).Name() }
