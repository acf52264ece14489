package classifiers

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	maxExpressionChars = 4096
	maxExpressionDepth = 32
	maxRegexProgram    = 10_000
	maxKeyParts        = 16
	// maxCost is in CEL's units, about one to an operation. Counting work and
	// not time makes an evaluation fail in a replay exactly if it failed live.
	maxCost = 100_000
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	fields, err := eventSchema()
	if err != nil {
		return nil, err
	}
	return cel.NewEnv(
		cel.CustomTypeProvider(fields),
		cel.Variable("event", fields.event.celType),
		lastLabelsFunction, underFunction, resolveFunction,
		cel.CrossTypeNumericComparisons(true),
		cel.ParserExpressionSizeLimit(maxExpressionChars),
		cel.ParserRecursionLimit(maxExpressionDepth),
		cel.RegexProgramSizeLimit(maxRegexProgram),
		cel.ExtendedValidations(),
		cel.ASTValidators(determinism{}, literalPlaces{}, vocabulary{fields.event.celType}),
	)
})

// expression is a compiled piece of CEL.
type expression struct {
	program cel.Program
	result  *cel.Type
	kinds   []event.Kind // as possibleKinds gives them

	// At most one of these is ever sure: that of the result's type.
	asBool   shortcut[bool]
	asText   shortcut[string]
	asNumber shortcut[int64]
}

func (x *expression) concerns(kind event.Kind) bool {
	return x.kinds == nil || slices.Contains(x.kinds, kind)
}

// condition returns nil if n is nil or has a fault, which it records.
func (c *compiler) condition(n *yamlfile.Node) *expression {
	x := c.compile(n, n.Text(), 1)
	if x != nil && x.result.Kind() != types.BoolKind {
		n.Failf("%s gives %s, not true or false (compare it with something)", n.Name(), x.result)
	}
	return x
}

// values compiles the parts of a key.
func (c *compiler) values(n *yamlfile.Node) []*expression {
	var all []*expression
	for i, part := range n.OneOrMore() {
		if i == maxKeyParts {
			part.Failf("%s has more parts than the limit of %d (remove some)", n.Key, maxKeyParts)
			break
		}
		all = append(all, c.value(part, part.Text(), 1))
	}
	return all
}

// value compiles an expression whose result can be written as text.
func (c *compiler) value(n *yamlfile.Node, source string, line int) *expression {
	x := c.compile(n, source, line)
	if x == nil {
		return nil
	}
	switch x.result.Kind() {
	case types.StringKind, types.IntKind, types.UintKind, types.DoubleKind, types.BoolKind, types.TimestampKind, types.DurationKind:
	default:
		n.FailInTextf(line, "%s gives %s, which cannot be written as text (pick one string, number or boolean from it)", n.Name(), x.result)
	}
	return x
}

// check takes source that starts on the given line of n's text. It returns nil
// after a fault, which it records.
func (c *compiler) check(n *yamlfile.Node, source string, line int) *cel.Ast {
	if n == nil || n.Err() != nil {
		return nil
	}
	tree, issues := c.env.Parse(source)
	if issues.Err() == nil {
		if c.expand(tree.NativeRep(), n, line); n.Err() != nil {
			return nil
		}
		tree, issues = c.env.Check(tree)
	}
	if issues.Err() != nil {
		first := issues.Errors()[0]
		n.FailInTextf(line+max(first.Location.Line(), 1)-1, "%s: %.200s (%s)", n.Name(), first.Message, remedy(first.Message))
		return nil
	}
	return tree
}

func (c *compiler) compile(n *yamlfile.Node, source string, line int) *expression {
	checked := c.check(n, source, line)
	if checked == nil {
		return nil
	}
	options := []cel.ProgramOption{cel.EvalOptions(cel.OptOptimize)}
	if !onlyCompares(checked.NativeRep().Expr()) {
		options = append(options, cel.CostLimit(maxCost))
	}
	program, err := c.env.Program(checked, options...)
	if err != nil {
		n.FailInTextf(line, "%s: %.200s (correct the expression)", n.Name(), err.Error())
		return nil
	}
	s, root := shortcuts{tree: checked.NativeRep(), event: c.event}, checked.NativeRep().Expr()
	return &expression{
		program: program, result: checked.OutputType(), kinds: possibleKinds(root),
		asBool: s.condition(root), asText: s.text(root), asNumber: s.number(root),
	}
}

// onlyCompares reports whether an expression's work is bounded by its own length,
// whatever the event. Counting its cost would take longer than evaluating it.
func onlyCompares(root ast.Expr) bool {
	literal := func(e ast.Expr) bool { return e.Kind() == ast.LiteralKind }
	only := true
	ast.PreOrderVisit(root, ast.NewExprVisitor(func(e ast.Expr) {
		switch args := e.AsCall().Args(); e.AsCall().FunctionName() {
		case "":
			only = only && e.Kind() != ast.ComprehensionKind && e.Kind() != ast.MapKind
		case operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.Conditional:
		case operators.Equals, operators.NotEquals, overloads.StartsWith, overloads.EndsWith:
			only = only && literal(args[len(args)-1])
		case operators.In:
			only = only && args[1].Kind() == ast.ListKind && !slices.ContainsFunc(args[1].AsList().Elements(), func(item ast.Expr) bool { return !literal(item) })
		default:
			only = false
		}
	}))
	return only
}

var undefinedField = regexp.MustCompile(`undefined field '(.*)'`)

func remedy(problem string) string {
	if hint, ok := suggestWord(problem); ok {
		return hint
	}
	if m := undefinedField.FindStringSubmatch(problem); m != nil {
		if fields, err := eventSchema(); err == nil {
			if hint := yamlfile.Suggest(m[1], fields.names()); strings.HasSuffix(hint, "?") && !slices.Contains(fields.names(), m[1]) {
				return hint
			}
		}
		return "docs/rules.md lists the fields"
	}
	switch {
	case strings.Contains(problem, "reference to 'lists'"), strings.Contains(problem, "reference to 'macros'"):
		return "define it in this file, and a macro before any macro that uses it"
	case strings.Contains(problem, "undeclared reference"):
		return "write a field as event.NAME, put text in quotes, and use only standard CEL functions"
	case strings.Contains(problem, "no matching overload"):
		return "make the types agree; docs/rules.md gives the type of each field"
	case strings.Contains(problem, "limit"):
		return "make the expression smaller"
	}
	return "correct the expression; docs/rules.md describes the language"
}

func (x *expression) eval(in *input) (ref.Val, error) {
	value, _, err := x.program.Eval(in)
	return value, err
}

func (x *expression) holds(in *input) (bool, error) {
	if holds, sure := x.asBool(in); sure {
		return holds, nil
	}
	value, err := x.eval(in)
	if err != nil {
		return false, err
	}
	result, ok := value.(types.Bool)
	if !ok {
		return false, fmt.Errorf("got %s, not true or false", value.Type().TypeName())
	}
	return bool(result), nil
}

func (x *expression) text(in *input) (string, error) {
	if text, sure := x.asText(in); sure {
		return text, nil
	}
	value, err := x.eval(in)
	if err != nil {
		return "", err
	}
	text, ok := value.ConvertToType(types.StringType).(types.String)
	if !ok {
		return "", fmt.Errorf("got %s, which cannot be written as text", value.Type().TypeName())
	}
	return string(text), nil
}

// determinism refuses the parts of CEL whose result depends on more than the event.
type determinism struct{}

func (determinism) Name() string { return "amberlab.determinism" }

func (determinism) Validate(_ *cel.Env, _ cel.ValidatorConfig, checked *ast.AST, issues *cel.Issues) {
	ast.PreOrderVisit(checked.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch e.Kind() {
		case ast.ComprehensionKind:
			if over := e.AsComprehension().IterRange(); checked.GetType(over.ID()).Kind() != types.ListKind {
				issues.ReportErrorAtID(e.ID(), "only a list can be looped over, since a map has no fixed order")
			}
		case ast.CallKind:
			if slices.ContainsFunc(checked.GetOverloadIDs(e.ID()), func(id string) bool { return strings.HasSuffix(id, "_tz") }) {
				issues.ReportErrorAtID(e.ID(), "a time zone cannot be named, since hosts disagree about them")
			}
		}
	}))
}
