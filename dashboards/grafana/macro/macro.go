// Package macro turns a dashboard's SQL into ClickHouse's, by expanding macros
// and variables.
//
// The SQL is its author's. The variables' values are anybody's: they come from
// links, labels and guests. So a value only ever becomes the inside of a literal,
// and is never scanned again. All of it happens here and none in the browser,
// because alert rules run without one.
package macro

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// All is the value that a variable's "All" must have for the filters to drop out.
const All = "$__all"

// Scope is what a query is expanded for.
type Scope struct {
	From, To  time.Time
	Interval  time.Duration
	Variables map[string][]string
}

// Step is the width of the buckets of $__timeGroup: whole seconds, and at least one.
func (s Scope) Step() time.Duration { return max(s.Interval.Round(time.Second), time.Second) }

type definition struct {
	usage       string
	least, most int // arguments
	expand      func(s Scope, args []string) string
}

const many = 1 << 30

var definitions = map[string]definition{
	"__timeFrom": {"$__timeFrom", 0, 0, func(s Scope, _ []string) string { return instant(s.From) }},
	"__timeTo":   {"$__timeTo", 0, 0, func(s Scope, _ []string) string { return instant(s.To) }},
	"__timeFilter": {"$__timeFilter(column)", 1, 1, func(s Scope, args []string) string {
		return between(args[0], s.From, s.To)
	}},
	"__minuteFilter": {"$__minuteFilter(column)", 1, 1, func(s Scope, args []string) string {
		return between(args[0], s.From.Truncate(time.Minute), s.To)
	}},
	"__timeGroup": {"$__timeGroup(column)", 1, 1, func(s Scope, args []string) string {
		return fmt.Sprintf("toStartOfInterval(%s, INTERVAL %d SECOND)", args[0], s.Step()/time.Second)
	}},
	"__interval_s": {"$__interval_s", 0, 0, func(s Scope, _ []string) string {
		return strconv.FormatInt(int64(s.Step()/time.Second), 10)
	}},
	"__interval_ms": {"$__interval_ms", 0, 0, func(s Scope, _ []string) string {
		return strconv.FormatInt(s.Step().Milliseconds(), 10)
	}},
	"__in": {"$__in(column, values)", 2, many, func(_ Scope, args []string) string {
		if everything(args[1:]) {
			return "1"
		}
		return fmt.Sprintf("(%s IN (%s))", args[0], strings.Join(args[1:], ", "))
	}},
	"__labels": {"$__labels(values)", 1, many, func(_ Scope, args []string) string {
		if everything(args) {
			return "1"
		}
		return labelled(args)
	}},
	"__runs": {"$__runs(values)", 1, many, func(_ Scope, args []string) string {
		if everything(args) {
			return "1"
		}
		return "(run_id IN (SELECT id FROM runs WHERE " + labelled(args) + "))"
	}},
}

func instant(t time.Time) string {
	return fmt.Sprintf("fromUnixTimestamp64Milli(toInt64(%d), 'UTC')", t.UnixMilli())
}

func between(column string, from, to time.Time) string {
	return fmt.Sprintf("(%s BETWEEN %s AND %s)", column, instant(from), instant(to))
}

// everything reports whether a filter's values are "All", or nothing is chosen.
func everything(args []string) bool {
	return len(args) == 1 && slices.Contains([]string{literal(All), literal(""), noValues}, args[0])
}

// labelled holds for a run whose label, for each key among the KEY=VALUE pairs, is one of the pairs.
func labelled(pairs []string) string {
	const key = "splitByChar('=', wanted)[1]"
	list := "[" + strings.Join(pairs, ", ") + "]"
	return fmt.Sprintf("arrayAll(wanted -> has(%s, concat(%s, '=', labels[%s])), %s)", list, key, key, list)
}

// Usages lists the macros as they are written.
func Usages() []string {
	var usages []string
	for _, name := range slices.Sorted(maps.Keys(definitions)) {
		usages = append(usages, definitions[name].usage)
	}
	return usages
}
