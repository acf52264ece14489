package index

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// token matches a string, a quoted name, a word or any other character, in SQL
// as the engine formats it: with no comments, and one way to spell each name.
var token = regexp.MustCompile("(?s)'(?:[^'\\\\]|\\\\.)*'|`(?:[^`\\\\]|\\\\.)*`|\\w+|\\S")

// takesSQL names, in lower case, the functions that the engine allows a reader,
// and that run SQL which is given as text. A table's structure is such text,
// since a column can have a default.
var takesSQL = regexp.MustCompile(`\A(eval|values|null|input|generaterandom|fuzz\w+|cluster\w*|mergetreeanalyze\w+|structureto\w+)\z`)

// screen refuses what neither the readonly setting nor the grants do: the scalar
// function file, which reads any of the host's, and SETTINGS in a subquery.
func screen(formatted string) error {
	// The padding spares checks at both ends.
	tokens := slices.Concat([]string{"", ""}, token.FindAllString(formatted, -1), []string{"", ""})
	for i := 2; i < len(tokens)-2; i++ {
		name, before, after := strings.ToLower(strings.Trim(tokens[i], "`")), tokens[i-1], tokens[i+1]
		// A function can also be passed by its name, to APPLY or in place of a lambda.
		passed := before == "(" && after == "," && (strings.HasPrefix(tokens[i-2], "array") || strings.HasPrefix(tokens[i-2], "map"))
		switch {
		case tokens[i] == "SETTINGS" && (tokens[2] != "SHOW" || i > 4):
			return &QueryError{Message: "a query cannot change settings (leave out SETTINGS)"}
		case after != "(" && before != "APPLY" && (!passed || name == "null"):
		case name == "file":
			return &QueryError{Message: "a query cannot read the host's files (leave out the function file, or give a column of that name another)"}
		case takesSQL.MatchString(name):
			return &QueryError{Message: fmt.Sprintf("a query cannot use %s, which can be made to read the host's files (use arrayJoin or numbers to make rows)", tokens[i])}
		}
	}
	return nil
}
