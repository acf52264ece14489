package classifiers

import (
	"fmt"
	"path"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"

	"amberlab/classifiers/yamlfile"
)

// places holds the patterns of the function under. A pattern covers a path and all
// beneath it. One that starts with neither / nor ~/ may start at any depth.
type places struct{ fromRoot, anywhere place }

// place is a name in a tree of patterns.
type place struct {
	covered bool
	exact   map[string]*place
	wild    []wildcard
	// initials has the bytes with which a name beneath it can start.
	initials [256]bool
}

type wildcard struct {
	// prefix and suffix are the pattern's plain ends, which rule out most names.
	pattern, prefix, suffix string
	*place
}

func newPlaces(patterns []string) (*places, error) {
	p := &places{}
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" || strings.Contains(pattern, "**") {
			return nil, fmt.Errorf("%s is not a path, with *, ? or [a-z] within a name", yamlfile.Quote(pattern))
		}
		if rest, ok := strings.CutPrefix(pattern+"/", "~/"); ok {
			p.fromRoot.add("root/" + rest)
			p.fromRoot.add("home/*/" + rest)
		} else if path.IsAbs(pattern) {
			p.fromRoot.add(pattern)
		} else {
			p.anywhere.add(pattern)
		}
	}
	return p, nil
}

func (p *place) add(pattern string) {
	for name := range strings.SplitSeq(pattern, "/") {
		if name != "" {
			p = p.child(name)
		}
	}
	p.covered = true
}

func (p *place) child(name string) *place {
	const special = `*?[]\`
	first := strings.IndexAny(name, special)
	for c := range p.initials {
		p.initials[c] = p.initials[c] || first == 0 || byte(c) == name[0]
	}
	if first < 0 {
		if p.exact == nil {
			p.exact = map[string]*place{}
		}
		if p.exact[name] == nil {
			p.exact[name] = &place{}
		}
		return p.exact[name]
	}
	for _, w := range p.wild {
		if w.pattern == name {
			return w.place
		}
	}
	w := wildcard{name, name[:first], name[strings.LastIndexAny(name, special)+1:], &place{}}
	p.wild = append(p.wild, w)
	return w.place
}

func (p *places) cover(name string) bool {
	if path.IsAbs(name) && p.fromRoot.cover(name) {
		return true
	}
	for more := p.anywhere.exact != nil || p.anywhere.wild != nil; more; _, name, more = strings.Cut(name, "/") {
		if name != "" && p.anywhere.initials[name[0]] && name[0] != '/' && p.anywhere.cover(name) {
			return true
		}
	}
	return false
}

func (p *place) cover(rest string) bool {
	for rest != "" && rest[0] == '/' {
		rest = rest[1:]
	}
	if p.covered || rest == "" || !p.initials[rest[0]] {
		return p.covered
	}
	name, rest, _ := strings.Cut(rest, "/")
	if next := p.exact[name]; next != nil && next.cover(rest) {
		return true
	}
	for i := range p.wild {
		if w := &p.wild[i]; strings.HasPrefix(name, w.prefix) && strings.HasSuffix(name, w.suffix) && w.cover(rest) {
			if matches, _ := path.Match(w.pattern, name); matches {
				return true
			}
		}
	}
	return false
}

// literalPlaces requires the patterns of under to be good, and known at load.
type literalPlaces struct{}

func (literalPlaces) Name() string { return "amberlab.places" }

func (literalPlaces) Validate(_ *cel.Env, _ cel.ValidatorConfig, checked *ast.AST, issues *cel.Issues) {
	ast.PreOrderVisit(checked.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		function, args := operands(e)
		if function != underName {
			return
		}
		if patterns, ok := literals[string](args[1]); !ok {
			issues.ReportErrorAtID(e.ID(), "under takes a list of strings in quotes, or one from lists")
		} else if _, err := newPlaces(patterns); err != nil {
			issues.ReportErrorAtID(e.ID(), "%v", err)
		}
	}))
}
