package macro

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A macro may write its argument twice, so nesting alone could fill the memory.
const (
	maxDepth  = 16
	maxLength = 256 << 10
)

var (
	reference = regexp.MustCompile(`^\$(?:(\w+)|\{(\w+)(?::(\w+))?\})`)
	// inert is a comment or a quoted name, in which nothing is expanded. One that
	// is never closed takes the rest, or each would be scanned to the end again.
	inert = regexp.MustCompile(`(?s)^(?:(?:--|//|#)[^\n]*|/\*.*?(?:\*/|\z)|"(?:\\.|[^"\\])*"?|` + "`(?:\\\\.|[^`\\\\])*`?)")

	errTooLong = fmt.Errorf("the SQL is over %d KiB once expanded (choose fewer values, or give All the value %s)", maxLength>>10, All)
)

// Expand replaces the macros and variables in sql.
func Expand(sql string, s Scope) (string, error) {
	if len(sql) > maxLength {
		return "", errTooLong
	}
	e := expander{scope: s, rest: sql}
	return e.code(0)
}

type expander struct {
	scope Scope
	rest  string
}

func (e *expander) take(n int) string {
	taken := e.rest[:n]
	e.rest = e.rest[n:]
	return taken
}

// code expands to the end of the SQL or, inside a macro, of an argument.
func (e *expander) code(depth int) (string, error) {
	var out strings.Builder
	for open := 0; e.rest != ""; {
		var piece string
		var err error
		switch c := e.rest[0]; {
		case depth > 0 && open == 0 && (c == ',' || c == ')'):
			return out.String(), nil
		case c == '\'':
			piece, err = e.text()
		case c == '$':
			piece, err = e.reference(depth)
		case c == '(' || c == '[':
			open++
			piece = e.take(1)
		case c == ')' || c == ']':
			open--
			piece = e.take(1)
		default:
			piece = e.take(max(1, len(inert.FindString(e.rest))))
		}
		if err != nil {
			return "", err
		}
		if out.WriteString(piece); out.Len() > maxLength {
			return "", errTooLong
		}
	}
	return out.String(), nil
}

// text copies a string literal. A dollar in it that names no variable stays.
func (e *expander) text() (string, error) {
	var out strings.Builder
	out.WriteString(e.take(1))
	for e.rest != "" && out.Len() <= maxLength {
		if m := reference.FindStringSubmatch(e.rest); m != nil {
			if values, ok := e.scope.Variables[m[1]+m[2]]; ok {
				e.take(len(m[0]))
				out.WriteString(escape(strings.Join(values, ",")))
				continue
			}
		}
		switch e.rest[0] {
		case '\'':
			return out.String() + e.take(1), nil
		case '\\':
			out.WriteString(e.take(min(2, len(e.rest))))
		default:
			out.WriteString(e.take(1))
		}
	}
	if out.Len() > maxLength {
		return "", errTooLong
	}
	return "", errors.New("a string in the SQL has no closing quote")
}

func (e *expander) reference(depth int) (string, error) {
	m := reference.FindStringSubmatch(e.rest)
	if m == nil {
		return e.take(1), nil
	}
	e.take(len(m[0]))
	name := m[1] + m[2]
	if strings.HasPrefix(name, "__") {
		return e.macro(name, depth)
	}
	values, ok := e.scope.Variables[name]
	if !ok {
		return "", fmt.Errorf("there is no variable $%s (add it to the dashboard; in an alert rule, write its value)", name)
	}
	return quote(name, m[3], values)
}

func (e *expander) macro(name string, depth int) (string, error) {
	d, ok := definitions[name]
	if !ok {
		return "", fmt.Errorf("there is no macro $%s (there are %s)", name, strings.Join(Usages(), ", "))
	}
	if depth == maxDepth {
		return "", fmt.Errorf("macros are nested more than %d deep", maxDepth)
	}
	var args []string
	if strings.HasPrefix(e.rest, "()") {
		e.take(2)
	} else if strings.HasPrefix(e.rest, "(") {
		for length := 0; e.take(1) != ")"; {
			arg, err := e.code(depth + 1)
			if length += len(arg); err == nil && length > maxLength {
				err = errTooLong
			}
			if err != nil {
				return "", err
			}
			if e.rest == "" {
				return "", fmt.Errorf("$%s has no closing parenthesis", name)
			}
			// A newline may end a comment, so it stays.
			args = append(args, strings.Trim(arg, " \t"))
		}
	}
	if len(args) < d.least || len(args) > d.most {
		return "", fmt.Errorf("$%s has %d arguments (write %s)", name, len(args), d.usage)
	}
	return d.expand(e.scope, args), nil
}
