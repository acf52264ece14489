package scenarios

import (
	_ "embed"
	"regexp"
	"strconv"
)

// Schema is a JSON Schema of the format, for editors. The loader has the last word.
//
//go:embed schema.json
var Schema string

//go:embed starter.yaml
var starter []byte

var (
	nameLine  = regexp.MustCompile(`(?m)^name: .*$`)
	plainName = regexp.MustCompile(`\A[a-z][a-z0-9]*(-[a-z0-9]+)+\z`)
)

// New returns a scenario of this name to start from: a copy of a built-in one,
// or a small example if from is empty.
func New(name, from string) (*Scenario, error) {
	source, written := starter, name
	if from != "" {
		s, err := Builtin(from)
		if err != nil {
			return nil, err
		}
		source = s.Source
	}
	if !plainName.MatchString(name) {
		written = strconv.Quote(name)
	}
	return Parse("the new scenario", nameLine.ReplaceAllLiteral(source, []byte("name: "+written)))
}
