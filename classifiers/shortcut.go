package classifiers

import (
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// maxShortcutText bounds the text that a shortcut searches, since it counts no cost.
// It is more than any path or list of arguments that the sensor can give.
const maxShortcutText = 128 << 10

// shortcut gives the value that CEL would give with no limit on cost, many times
// sooner. It covers the common forms only. Where it is not sure, which includes
// wherever CEL would fail, CEL has to be asked.
type shortcut[T any] func(*input) (value T, sure bool)

func unsure[T any](*input) (value T, sure bool) { return value, false }

// shortcuts derives them from a checked expression.
type shortcuts struct {
	tree  *ast.AST
	event *recordType
	// item is the variable of the loop that it is in, if any.
	item string
}

func (s shortcuts) is(e ast.Expr, kind types.Kind) bool { return s.tree.GetType(e.ID()).Kind() == kind }

// field returns the place in an event of the field that e selects or tests.
func (s shortcuts) field(e ast.Expr) (int, bool) {
	if e.Kind() != ast.SelectKind || e.AsSelect().Operand().AsIdent() != "event" || s.item == "event" {
		return 0, false
	}
	index, ok := s.event.places[e.AsSelect().FieldName()]
	return index, ok
}

// operands returns a call's function, and its arguments after any receiver.
func operands(e ast.Expr) (string, []ast.Expr) {
	call := e.AsCall()
	if call.IsMemberFunction() {
		return call.FunctionName(), append([]ast.Expr{call.Target()}, call.Args()...)
	}
	return call.FunctionName(), call.Args()
}

// literals returns the items of a list in which all are literals of one type.
func literals[T any](e ast.Expr) (items []T, ok bool) {
	for _, element := range e.AsList().Elements() {
		if element.Kind() != ast.LiteralKind {
			return nil, false
		}
		item, ok := element.AsLiteral().Value().(T)
		if !ok {
			return nil, false
		}
		items = append(items, item)
	}
	return items, e.Kind() == ast.ListKind
}

// common covers what all types share: a literal, and a choice between two values.
func common[T any](s shortcuts, e ast.Expr, derive func(ast.Expr) shortcut[T]) shortcut[T] {
	if e.Kind() == ast.LiteralKind {
		if value, ok := e.AsLiteral().Value().(T); ok {
			return func(*input) (T, bool) { return value, true }
		}
	}
	function, args := operands(e)
	if function != operators.Conditional {
		return unsure[T]
	}
	test, yes, no := s.condition(args[0]), derive(args[1]), derive(args[2])
	return func(in *input) (T, bool) {
		switch holds, sure := test(in); {
		case !sure:
			return unsure[T](in)
		case holds:
			return yes(in)
		}
		return no(in)
	}
}

func apply[A, T any](of shortcut[A], f func(A) T) shortcut[T] {
	return func(in *input) (T, bool) {
		value, sure := of(in)
		return f(value), sure
	}
}

func combine[A, B, T any](left shortcut[A], right shortcut[B], f func(A, B) T) shortcut[T] {
	return func(in *input) (T, bool) {
		a, sureOfA := left(in)
		b, sureOfB := right(in)
		return f(a, b), sureOfA && sureOfB
	}
}

// busyFields are read so often that reflection would take a fifth of the time.
var busyFields = map[string]shortcut[string]{
	"kind":   func(in *input) (string, bool) { return string(in.plain.Kind), true },
	"path":   func(in *input) (string, bool) { return in.plain.Path, true },
	"access": func(in *input) (string, bool) { return in.plain.Access, true },
	"dst":    func(in *input) (string, bool) { return in.plain.Dst, true },
	"name":   func(in *input) (string, bool) { return in.plain.Name, true },
}

func (s shortcuts) text(e ast.Expr) shortcut[string] {
	if index, ok := s.field(e); ok && s.is(e, types.StringKind) {
		if get := busyFields[e.AsSelect().FieldName()]; get != nil {
			return get
		}
		return func(in *input) (string, bool) { return in.event.value.Field(index).String(), true }
	}
	if s.item != "" && e.AsIdent() == s.item {
		return func(in *input) (string, bool) { return in.item, true }
	}
	if function, args := operands(e); function == operators.Index {
		list, index := s.texts(args[0]), s.number(args[1])
		return func(in *input) (string, bool) {
			items, _ := list(in)
			if i, sure := index(in); sure && 0 <= i && i < int64(len(items)) {
				return items[i], true
			}
			return "", false
		}
	}
	return common(s, e, s.text)
}

func (s shortcuts) texts(e ast.Expr) shortcut[[]string] {
	if index, ok := s.field(e); ok && s.tree.GetType(e.ID()).IsExactType(types.NewListType(types.StringType)) {
		return func(in *input) ([]string, bool) {
			list, ok := reflect.TypeAssert[[]string](in.event.value.Field(index))
			return list, ok
		}
	}
	return unsure[[]string]
}

func (s shortcuts) number(e ast.Expr) shortcut[int64] {
	if index, ok := s.field(e); ok && s.is(e, types.IntKind) {
		return func(in *input) (int64, bool) {
			switch v := reflect.Indirect(in.event.value.Field(index)); {
			case v.CanUint():
				return int64(min(v.Uint(), math.MaxInt64)), true
			case v.CanInt():
				return v.Int(), true
			}
			return 0, true // a nil pointer
		}
	}
	switch function, args := operands(e); {
	case function != overloads.Size:
		return common(s, e, s.number)
	case s.is(args[0], types.StringKind):
		return apply(s.text(args[0]), func(text string) int64 { return int64(utf8.RuneCountInString(text)) })
	default:
		return apply(s.texts(args[0]), func(list []string) int64 { return int64(len(list)) })
	}
}

var orders = map[string]func(a, b int64) bool{
	operators.Equals: func(a, b int64) bool { return a == b }, operators.NotEquals: func(a, b int64) bool { return a != b },
	operators.Less: func(a, b int64) bool { return a < b }, operators.LessEquals: func(a, b int64) bool { return a <= b },
	operators.Greater: func(a, b int64) bool { return a > b }, operators.GreaterEquals: func(a, b int64) bool { return a >= b },
}

func (s shortcuts) condition(e ast.Expr) shortcut[bool] {
	if index, ok := s.field(e); ok && s.is(e, types.BoolKind) {
		// A boolean is set just when it is true, so this also serves has().
		return func(in *input) (bool, bool) { return isSet(in.event.value.Field(index)), true }
	}
	if e.Kind() == ast.ComprehensionKind {
		return s.exists(e.AsComprehension())
	}
	switch function, args := operands(e); {
	case function == operators.LogicalAnd || function == operators.LogicalOr:
		return either(s.condition(args[0]), s.condition(args[1]), function == operators.LogicalOr)
	case function == operators.LogicalNot:
		return apply(s.condition(args[0]), func(holds bool) bool { return !holds })
	case len(args) != 2:
	case s.is(args[0], types.StringKind):
		return s.aboutText(function, s.text(args[0]), args[1])
	case function == operators.In:
		if items, ok := literals[int64](args[1]); ok {
			return apply(s.number(args[0]), among(items))
		}
	case orders[function] != nil:
		return combine(s.number(args[0]), s.number(args[1]), orders[function])
	}
	return common(s, e, s.condition)
}

// either is || if decisive is true, and otherwise &&. As in CEL, a decisive
// operand outweighs a failure of the other.
func either(left, right shortcut[bool], decisive bool) shortcut[bool] {
	return func(in *input) (bool, bool) {
		a, sureOfA := left(in)
		if sureOfA && a == decisive {
			return decisive, true
		}
		b, sureOfB := right(in)
		return b, sureOfB && (sureOfA || b == decisive)
	}
}

func among[T comparable](items []T) func(T) bool {
	if len(items) <= 8 {
		return func(value T) bool { return slices.Contains(items, value) }
	}
	set := map[T]bool{}
	for _, item := range items {
		set[item] = true
	}
	return func(value T) bool { return set[value] }
}

func (s shortcuts) aboutText(function string, text shortcut[string], arg ast.Expr) shortcut[bool] {
	search := func(found func(string) bool) shortcut[bool] {
		return func(in *input) (bool, bool) {
			value, sure := text(in)
			sure = sure && len(value) <= maxShortcutText
			return sure && found(value), sure
		}
	}
	items, isList := literals[string](arg)
	literal, isLiteral := arg.AsLiteral().(types.String)
	switch equal := function == operators.Equals; {
	case (equal || function == operators.NotEquals) && isLiteral:
		return func(in *input) (bool, bool) {
			value, sure := text(in)
			return (value == string(literal)) == equal, sure
		}
	case equal || function == operators.NotEquals:
		return combine(text, s.text(arg), func(a, b string) bool { return (a == b) == equal })
	case function == overloads.StartsWith:
		return combine(text, s.text(arg), strings.HasPrefix)
	case function == overloads.EndsWith:
		return combine(text, s.text(arg), strings.HasSuffix)
	case function == operators.In && isList:
		return apply(text, among(items))
	case function == operators.In:
		return combine(s.texts(arg), text, slices.Contains[[]string])
	case function == underName && isList:
		if places, err := newPlaces(items); err == nil {
			return search(places.cover)
		}
	case function == overloads.Contains && isLiteral:
		return search(func(value string) bool { return strings.Contains(value, string(literal)) })
	case function == overloads.Matches && isLiteral:
		if pattern, err := regexp.Compile(string(literal)); err == nil {
			return search(pattern.MatchString)
		}
	}
	return unsure[bool]
}

// exists covers that macro over a list of the event's strings, outside any other loop.
func (s shortcuts) exists(loop ast.ComprehensionExpr) shortcut[bool] {
	function, args := operands(loop.LoopStep())
	if s.item != "" || function != operators.LogicalOr || loop.AccuInit().AsLiteral() != types.False {
		return unsure[bool]
	}
	list := s.texts(loop.IterRange())
	s.item = loop.IterVar()
	test := s.condition(args[1])
	return func(in *input) (bool, bool) {
		items, sureOfAll := list(in)
		size := 0
		for _, in.item = range items {
			if size += len(in.item) + 1; size > maxShortcutText {
				return false, false
			}
			holds, sure := test(in)
			if holds && sure {
				return true, true
			}
			sureOfAll = sureOfAll && sure
		}
		return false, sureOfAll
	}
}
