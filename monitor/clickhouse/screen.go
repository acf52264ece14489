package clickhouse

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// token matches a string, a quoted name, a word or any other character, in SQL
// as the engine formats it: with no comments, and one way to spell each name.
var token = regexp.MustCompile("(?s)'(?:[^'\\\\]|\\\\.)*'|`(?:[^`\\\\]|\\\\.)*`|\\w+|\\S")

// takesSQL names, in lower case, the functions that the engine allows a reader,
// and that run SQL which is given as text. A table's structure is such text,
// since a column can have a default.
var takesSQL = regexp.MustCompile(`\A(eval|values|null|input|generaterandom|fuzz\w+|cluster\w*|mergetreeanalyze\w+|structureto\w+)\z`)

// Screen refuses what neither the readonly setting nor the grants do: the scalar
// function file, and SETTINGS in a subquery, which can lift readonly itself. It also
// refuses calls to tableFunctions, which are in lower case. The SQL must be as
// formatQuerySingleLine gives it.
func Screen(formatted string, tableFunctions ...string) error {
	// The padding spares checks at both ends.
	tokens := slices.Concat([]string{"", ""}, token.FindAllString(formatted, -1), []string{"", "", ""})
	for i := 2; i < len(tokens)-3; i++ {
		name, before, after := strings.ToLower(strings.Trim(tokens[i], "`")), tokens[i-1], tokens[i+1]
		// A function can also be passed by its name, to APPLY or in place of a lambda.
		passed := before == "(" && after == "," && (strings.HasPrefix(tokens[i-2], "array") || strings.HasPrefix(tokens[i-2], "map"))
		switch {
		case tokens[i] == "SETTINGS" && (tokens[2] != "SHOW" || i > 4):
			return &QueryError{Message: "a query cannot change settings (leave out SETTINGS)"}
		case name == "identifier" && before == ":" && after == "}":
			return &QueryError{Message: "a parameter cannot be an Identifier, which could name a function (write the name in the SQL)"}
		case after != "(" && before != "APPLY" && (!passed || name == "null"):
		case name == "file":
			return &QueryError{Message: "a query cannot read the host's files (leave out the function file, or give a column of that name another)"}
		case takesSQL.MatchString(name):
			return &QueryError{Message: fmt.Sprintf("a query cannot use %s, which can be made to read the host's files (use arrayJoin or numbers to make rows)", tokens[i])}
		case name == "format" && isPattern(tokens[i+2]) && tokens[i+3] == ",": // the scalar function
		case after == "(" && (name == "format" || slices.Contains(tableFunctions, name)):
			return &QueryError{Message: fmt.Sprintf("a query cannot use the table function %s (select from the lab's tables)", tokens[i])}
		}
	}
	return nil
}

// isPattern reports whether a token is a string with a place for a value, as no format's name is.
func isPattern(token string) bool {
	return strings.HasPrefix(token, "'") && strings.Contains(token, "{")
}

// screenOn has a server parse sql, and screens it. Read-only mode does not keep
// DESCRIBE from table functions, and the user may have been granted them.
func screenOn(ctx context.Context, conn driver.Conn, sql string) error {
	const ask = `SELECT formatQuerySingleLine({sql:String}), arrayStringConcat(groupArray(lower(name)), ' ')
		FROM system.table_functions WHERE NOT allow_readonly`
	rows, err := queryStrings(ch.Context(ctx, ch.WithParameters(ch.Parameters{"sql": escaper.Replace(sql)})), conn, ask)
	if err != nil {
		return err
	} else if len(rows) != 1 {
		return fmt.Errorf("check the query: the server gave %d rows", len(rows))
	}
	return Screen(rows[0][0], strings.Fields(rows[0][1])...)
}

var echo = regexp.MustCompile(`(?s):? In scope SELECT formatQuery.*?( ?\([A-Z_]+\))?$`)

// WithoutEcho cuts from a syntax error the statement by which the SQL was parsed.
func WithoutEcho(message string) string { return echo.ReplaceAllString(message, "$1") }
