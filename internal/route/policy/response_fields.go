package policy

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// responseFieldsIn lists the places in `response` that an expression reads, such as body.order.id. One that it only tests for, or reads as optional, is left out.
func responseFieldsIn(checked *cel.Ast) (fields []string) {
	var inner []int64 // the expressions that a longer place continues
	ast.PreOrderVisit(checked.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		operand, _, needed := stepOf(e)
		if operand != nil {
			inner = append(inner, operand.ID())
		}
		place, isResponse := strings.CutPrefix(placeOf(e), "response.")
		if isResponse && place != "status" && (needed || operand == nil) && !slices.Contains(inner, e.ID()) {
			fields = append(fields, place)
		}
	}))
	return fields
}

// stepOf takes apart a selection, or an index by a literal. operand is nil for any other expression.
func stepOf(e ast.Expr) (operand ast.Expr, step string, needed bool) {
	if e.Kind() == ast.SelectKind {
		return e.AsSelect().Operand(), "." + e.AsSelect().FieldName(), !e.AsSelect().IsTestOnly()
	}
	call := e.AsCall()
	if !slices.Contains([]string{operators.Index, operators.OptIndex, operators.OptSelect}, call.FunctionName()) || call.Args()[1].Kind() != ast.LiteralKind {
		return nil, "", false
	}
	return call.Args()[0], fmt.Sprintf("[%#v]", call.Args()[1].AsLiteral().Value()), call.FunctionName() == operators.Index
}

// placeOf gives "" unless the expression is a variable and steps that are all needed.
func placeOf(e ast.Expr) string {
	operand, step, needed := stepOf(e)
	if operand == nil {
		return e.AsIdent()
	}
	if before := placeOf(operand); needed && before != "" {
		return before + step
	}
	return ""
}
