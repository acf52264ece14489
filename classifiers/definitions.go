package classifiers

import (
	"maps"
	"regexp"
	"slices"
	"strconv"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"

	"amberlab/classifiers/yamlfile"
)

const (
	maxListItems = 5000
	// These count the terms that lists and macros add, since macros that use
	// macros can grow exponentially.
	maxAddedTerms     = 20_000
	maxAddedFileTerms = 500_000
	// maxExpandedDepth stands in for the parser's limit, which sees only names.
	// Checking types takes minutes on lists that are nested some hundreds deep.
	maxExpandedDepth = 64
)

var definitionName = regexp.MustCompile(`\A[a-z][a-z0-9_]{0,63}\z`)

// compiler compiles the expressions of one file, which alone sees its lists and macros.
type compiler struct {
	env   *cel.Env
	event *recordType
	// defined has the lists under "lists", and the macros under "macros".
	defined map[string]map[string]definition
	added   int
}

type definition struct {
	expr  ast.Expr
	terms int
}

func newCompiler(env *cel.Env, event *recordType, lists, macros *yamlfile.Node) *compiler {
	c := &compiler{env: env, event: event, defined: map[string]map[string]definition{"lists": {}, "macros": {}}}
	for _, n := range lists.Entries() {
		c.define("lists", n, decodeList(n))
	}
	for _, n := range macros.Entries() {
		if checked := c.check(n, n.Text(), 1); checked != nil {
			c.define("macros", n, checked.NativeRep().Expr())
		}
	}
	return c
}

func (c *compiler) define(space string, n *yamlfile.Node, expr ast.Expr) {
	if !definitionName.MatchString(n.Key) {
		n.Failf("%s cannot be a name in %s (use up to 64 lower-case letters, digits and underscores, starting with a letter)", yamlfile.Quote(n.Key), space)
	}
	d := definition{expr: expr}
	ast.PreOrderVisit(expr, ast.NewExprVisitor(func(ast.Expr) { d.terms++ }))
	c.defined[space][n.Key] = d
}

// decodeList gives a list of numbers if every item is one, unquoted, and otherwise of strings.
func decodeList(n *yamlfile.Node) ast.Expr {
	items := n.Items()
	if len(items) > maxListItems {
		n.Failf("%s has more items than the limit of %d (remove some)", n.Name(), maxListItems)
	}
	factory := ast.NewExprFactory()
	var texts, numbers []ast.Expr
	for _, item := range items {
		texts = append(texts, factory.NewLiteral(0, types.String(item.Text())))
		if number, err := strconv.ParseInt(item.Text(), 10, 64); err == nil && !item.Quoted && strconv.FormatInt(number, 10) == item.Text() {
			numbers = append(numbers, factory.NewLiteral(0, types.Int(number)))
		}
	}
	if len(numbers) == len(texts) {
		return factory.NewList(0, numbers, nil)
	}
	return factory.NewList(0, texts, nil)
}

// expand puts each list and macro in the place of its name. That comes before
// the checks, so that they and possibleKinds see through names.
func (c *compiler) expand(parsed *ast.AST, n *yamlfile.Node, line int) {
	var uses []ast.Expr
	ast.PreOrderVisit(parsed.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if s := e.AsSelect(); e.Kind() == ast.SelectKind && !s.IsTestOnly() && len(c.defined[s.Operand().AsIdent()]) > 0 {
			uses = append(uses, e)
		}
	}))
	info, id, added := parsed.SourceInfo(), ast.MaxID(parsed), 0
	for _, use := range uses {
		space, name := use.AsSelect().Operand().AsIdent(), use.AsSelect().FieldName()
		at := line + max(info.GetStartLocation(use.ID()).Line(), 1) - 1
		d, ok := c.defined[space][name]
		if !ok {
			n.FailInTextf(at, "%s: %s.%.80s is not defined before this (%s)", n.Name(), space, name, yamlfile.Suggest(name, slices.Sorted(maps.Keys(c.defined[space]))))
			return
		}
		if added, c.added = added+d.terms, c.added+d.terms; added > maxAddedTerms || c.added > maxAddedFileTerms {
			n.FailInTextf(at, "%s: lists and macros expand past the limit of %d terms in an expression or %d in a file (use fewer)", n.Name(), maxAddedTerms, maxAddedFileTerms)
			return
		}
		place, _ := info.GetOffsetRange(use.ID())
		copied := ast.NewExprFactory().CopyExpr(d.expr)
		copied.RenumberIDs(func(int64) int64 {
			id++
			info.SetOffsetRange(id, place)
			return id
		})
		use.SetKindCase(copied)
	}
	if len(uses) > 0 && ast.Heights(parsed)[parsed.Expr().ID()] > maxExpandedDepth {
		n.FailInTextf(line, "%s: with its macros written out, it is nested past the limit of %d (use fewer)", n.Name(), maxExpandedDepth)
	}
}
