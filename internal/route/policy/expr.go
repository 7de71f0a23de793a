package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/ext"

	"github.com/idempotency-sidecar/sidecar/config"
)

// costLimit stops an expression at about a million steps, whatever body it is given.
const costLimit = 1_000_000

// Environment is what expressions may read outside the call: environment variables and files.
type Environment struct {
	Env      map[string]string
	ReadFile func(path string) (string, error)
	// ReadBinary is for a file that is not text.
	ReadBinary func(path string) ([]byte, error)
}

// fieldsOf gives the fields of a variable that has them.
func fieldsOf(variable string) []string {
	switch variable {
	case "request":
		return []string{"method", "path", "params", "query", "headers", "body"}
	case "response", "lookup", "before", "current", "poll", "undo":
		return []string{"status", "headers", "body"}
	case "effect":
		return []string{"id", "key", "sent_at"}
	}
	return nil
}

// newEnv declares each field as a variable of its own, such as "request.body". That gives it a
// type, and lets a body go unparsed until an expression asks for it.
func newEnv(environment Environment) (*cel.Env, error) {
	options := []cel.EnvOption{
		ext.Strings(), cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true),
		cel.Variable("run", cel.StringType), cel.Variable("step", cel.StringType),
		cel.Variable("env", cel.MapType(cel.StringType, cel.StringType)),
		cel.Function("file", cel.Overload("file_string", []*cel.Type{cel.StringType}, cel.StringType,
			cel.UnaryBinding(func(path ref.Val) ref.Val {
				content, err := environment.ReadFile(fmt.Sprint(path.Value()))
				if err != nil {
					return types.WrapErr(err)
				}
				return types.String(content)
			}))),
		cel.Function("json", cel.Overload("json_string", []*cel.Type{cel.StringType}, cel.DynType, cel.UnaryBinding(parseJSON))),
		cel.Function("omit", cel.Overload("omit", nil, cel.DynType, cel.FunctionBinding(func(...ref.Val) ref.Val { return types.WrapErr(errOmitted) }))),
	}
	texts := cel.MapType(cel.StringType, cel.StringType)
	fieldTypes := map[string]*cel.Type{ // any other field is a string
		"status": cel.IntType, "sent_at": cel.TimestampType, "body": cel.DynType,
		"params": texts, "headers": texts, "query": cel.MapType(cel.StringType, cel.DynType),
	}
	for _, variable := range []string{"request", "response", "lookup", "before", "current", "poll", "undo", "effect"} {
		options = append(options, cel.Variable(variable, cel.MapType(cel.StringType, cel.DynType)))
		for _, field := range fieldsOf(variable) {
			options = append(options, cel.Variable(variable+"."+field, cmp.Or(fieldTypes[field], cel.StringType)))
		}
	}
	return cel.NewEnv(options...)
}

// compiler turns settings into programs. It goes on after an error, to report them all at once.
type compiler struct {
	env *cel.Env
	// strict is like env, but has() on a value without fields is an error.
	strict *cel.Env
	errs   []error
	// inMark is true while a mark is compiled, which is the only place for omit().
	inMark bool

	// stored is true for a route from the ledger, whose effects must be undone whatever today's limits are.
	stored bool

	// responseFields collects what the expressions read of `response`.
	responseFields []string

	// failures counts every call of fail, also those that add nothing to errs.
	failures int
	// compiled has each expression once, since defaults and profiles repeat theirs in many routes.
	compiled    map[string]*compiledExpr
	authorities map[string]authority // by the name of their file
}

func newCompiler(env *cel.Env) *compiler {
	return &compiler{env: env, compiled: map[string]*compiledExpr{}, authorities: map[string]authority{}}
}

func (c *compiler) fail(pos config.Pos, format string, args ...any) {
	c.failures++
	if len(c.errs) > config.MaxMistakes {
		return
	}
	err := pos.Errorf(format, args...)
	if slices.ContainsFunc(c.errs, func(e error) bool { return e.Error() == err.Error() }) {
		return
	}
	if len(c.errs) == config.MaxMistakes {
		err = config.ErrMoreMistakes
	}
	c.errs = append(c.errs, err)
}

// variables lists the variables that an expression may use in its setting, besides env.
type variables []string

func (s variables) with(more ...string) variables { return slices.Concat(s, more) }

type expr struct {
	text    string
	program cel.Program
	// strict is set on a condition, and is used when the condition reads a plain-text body. CEL finds no field in a
	// string, so `!has(lookup.body.id)` would treat a gateway's error page as proof that nothing happened.
	strict cel.Program
}

// compiledExpr is what an expression's text gives, wherever it is used.
type compiledExpr struct {
	checked         *cel.Ast
	program, strict cel.Program
	omits           bool
	responseFields  []string
	err             error
}

// expr gives nil for a setting that was left out.
func (c *compiler) expr(t config.Text, visible variables) *expr {
	if t.IsZero() {
		return nil
	} else if len(c.errs) > config.MaxMistakes { // the config is refused, and no more is reported
		c.failures++
		return nil
	}
	compiled := c.compiled[t.Value]
	if compiled == nil {
		compiled = c.compileExpr(t.Value)
		c.compiled[t.Value] = compiled
	}
	err := compiled.err
	switch {
	case err != nil:
	case compiled.omits && !c.inMark:
		err = errors.New("omit() can be used only in a mark")
	default:
		err = checkNames(compiled.checked, visible)
	}
	if err != nil {
		c.fail(t.Pos, "`%s`: %w", t.Value, err)
		return nil
	}
	c.responseFields = append(c.responseFields, compiled.responseFields...)
	return &expr{text: t.Value, program: compiled.program}
}

func (c *compiler) condition(t config.Text, visible variables) *expr {
	e := c.expr(t, visible)
	if e == nil {
		return nil
	}
	compiled := c.compiled[t.Value]
	if result := compiled.checked.OutputType(); !result.IsExactType(cel.BoolType) && !result.IsExactType(cel.DynType) {
		c.fail(t.Pos, "`%s` gives a %s, where true or false is needed", t.Value, result)
	}
	var err error
	if c.strict == nil {
		c.strict, err = c.env.Extend(cel.EnableErrorOnBadPresenceTest(true))
	}
	if err == nil && compiled.strict == nil {
		compiled.strict, err = c.strict.Program(compiled.checked, cel.CostLimit(costLimit))
	}
	if err != nil {
		c.fail(t.Pos, "`%s`: %w", t.Value, err)
	}
	e.strict = compiled.strict
	return e
}

func (c *compiler) compileExpr(text string) *compiledExpr {
	tree, issues := c.env.Parse(text)
	if issues.Err() == nil {
		if !c.stored && countComputedMaps(tree) > maxComputedMaps {
			return &compiledExpr{err: fmt.Errorf("it has more than %d maps with a computed key, the limit for an expression", maxComputedMaps)}
		}
		tree, issues = c.env.Check(tree)
	}
	if issues.Err() != nil {
		return &compiledExpr{err: errors.New(strings.TrimSuffix(issues.Errors()[0].Message, " (in container '')") + hintFor(text))}
	}
	compiled := &compiledExpr{checked: tree, omits: len(ast.MatchDescendants(ast.NavigateAST(tree.NativeRep()), ast.FunctionMatcher("omit"))) > 0}
	compiled.responseFields = responseFieldsIn(tree)
	compiled.program, compiled.err = c.env.Program(tree, cel.CostLimit(costLimit))
	return compiled
}

// maxComputedMaps bounds the type check. Each map such as {x: x} can double the size of a type.
const maxComputedMaps = 8

func countComputedMaps(parsed *cel.Ast) (n int) {
	isComputed := func(entry ast.EntryExpr) bool { return entry.AsMapEntry().Key().Kind() != ast.LiteralKind }
	ast.PostOrderVisit(parsed.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() == ast.MapKind && slices.ContainsFunc(e.AsMap().Entries(), isComputed) {
			n++
		}
	}))
	return n
}

// hintFor suggests a fix for an expression that uses the syntax of another language.
func hintFor(text string) string {
	for _, habit := range [][2]string{
		{`^\$\{`, "this setting is an expression, so write it without ${…}"},
		{` (and|or) |(^| )not `, "write &&, || and !"},
		{`[^=!<>]=[^=]|===`, "compare with =="},
		{`\.\w+-[A-Za-z]`, "write a name with a hyphen as body['order-ref'], and quote the value"},
	} {
		if regexp.MustCompile(habit[0]).MatchString(text) {
			return "; " + habit[1]
		}
	}
	return ""
}

// checkNames finds at load time what could only fail later: a variable that has no value here, a
// misspelt field, or a header that would never be found.
func checkNames(checked *cel.Ast, visible variables) (err error) {
	ast.PostOrderVisit(checked.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch header := headerNamed(e); {
		case err != nil:
		case header != strings.ToLower(header):
			err = fmt.Errorf("header names must be lower-case; write %q", strings.ToLower(header))
		case e.Kind() == ast.IdentKind:
			variable, _, _ := strings.Cut(e.AsIdent(), ".")
			if (fieldsOf(variable) != nil || variable == "run" || variable == "step") && !slices.Contains(visible, variable) {
				err = fmt.Errorf("%s has no value here; this setting sees %s", variable, strings.Join(visible.with("env"), ", "))
			}
		case e.Kind() == ast.SelectKind && e.AsSelect().Operand().Kind() == ast.IdentKind:
			variable, field := e.AsSelect().Operand().AsIdent(), e.AsSelect().FieldName()
			if fields := fieldsOf(variable); fields != nil && !slices.Contains(fields, field) {
				err = fmt.Errorf("%s has no %s; it has %s", variable, field, strings.Join(fields, ", "))
			}
		}
	}))
	return err
}

// headerNamed gives the fixed name by which e looks a header up, or "".
func headerNamed(e ast.Expr) string {
	var headers ast.Expr
	var name string
	switch {
	case e.Kind() == ast.SelectKind:
		headers, name = e.AsSelect().Operand(), e.AsSelect().FieldName()
	case e.Kind() == ast.CallKind && slices.Contains([]string{operators.Index, operators.OptIndex, operators.OptSelect, operators.In}, e.AsCall().FunctionName()):
		key := e.AsCall().Args()[1]
		headers = e.AsCall().Args()[0]
		if e.AsCall().FunctionName() == operators.In {
			headers, key = key, headers
		}
		text, _ := key.AsLiteral().(types.String)
		name = string(text)
	}
	if name == "" || !strings.HasSuffix(headers.AsIdent(), ".headers") {
		return ""
	}
	return name
}

func (e *expr) eval(s *Bindings) (ref.Val, error) {
	s.readText = false
	value, _, err := e.program.Eval(s)
	if errors.Is(err, errOmitted) {
		return nil, errOmitted
	}
	if err == nil && s.readText && e.strict != nil {
		value, _, err = e.strict.Eval(s)
		if err != nil {
			err = fmt.Errorf("the body is neither JSON nor a form: %w", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("`%s` cannot be evaluated: %s", e.text, s.hideSecrets(err.Error()))
	}
	if optional, ok := value.(*types.Optional); ok {
		if !optional.HasValue() {
			return types.NullValue, nil
		}
		return optional.GetValue(), nil
	}
	return value, nil
}

// evalBool evaluates a condition. A nil condition, which is a setting that was left out, is false.
func (e *expr) evalBool(s *Bindings) (bool, error) {
	if e == nil {
		return false, nil
	}
	value, err := e.eval(s)
	if err != nil {
		return false, err
	}
	truth, ok := value.(types.Bool)
	if !ok {
		return false, fmt.Errorf("`%s` gives a %s, not true or false", e.text, value.Type().TypeName())
	}
	return bool(truth), nil
}

// identities evaluates expressions to texts that tell effects or tenants apart. 7, 7.0 and "7" give the same text.
func (c *Call) identities(expressions []*expr) ([]string, error) {
	s, texts := c.Bindings(), make([]string, len(expressions))
	for i, e := range expressions {
		value, err := e.eval(s)
		if err != nil {
			return nil, err
		}
		if sized, ok := value.(traits.Sizer); value == types.NullValue || ok && sized.Size() == types.IntZero {
			return nil, fmt.Errorf("`%s` is null or empty", e.text)
		}
		texts[i], err = textOf(value)
		if err != nil {
			return nil, err
		}
	}
	return texts, nil
}
