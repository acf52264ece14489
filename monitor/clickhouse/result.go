// Package clickhouse holds the forms of a query and its result, and speaks to a
// ClickHouse server through clickhouse-go. It does not need the embedded engine.
//
// No error or String of this package holds a password. Results and errors can
// quote a hostile guest, so escape them before they reach a terminal.
package clickhouse

import (
	"fmt"
	"time"
)

// Request is one read-only statement.
type Request struct {
	SQL string `json:"sql"`
	// Params gives a value to each {name:Type} in SQL: a string, number, boolean,
	// time.Time or nil, or a slice or map of those.
	Params map[string]any `json:"params,omitempty"`
}

// Result is the answer to a Request.
type Result struct {
	Columns []Column `json:"columns"`
	// Rows holds values as encoding/json decodes them, with json.Number for a
	// number. A time is a string in RFC 3339, a named tuple is a map, and NaN and
	// the infinities are nil.
	Rows [][]any `json:"rows"`
	// Warnings has a line for each run that could not be indexed in full.
	Warnings []string `json:"warnings,omitempty"`
}

// Column describes one column of a Result.
type Column struct {
	Name string `json:"name"`
	// Type is ClickHouse's, such as Nullable(DateTime64(9, 'UTC')).
	Type string `json:"type"`
}

// QueryError is an objection to a user's SQL: it is wrong, is not read-only, or
// asks for more than a limit allows.
type QueryError struct {
	Message string
}

func (e *QueryError) Error() string { return e.Message }

// Limits bound one query.
type Limits struct {
	// Time is 0 for no limit.
	Time time.Duration
	// Memory and Result are in bytes.
	Memory, Result int
	// Values, unless 0, bounds the values of a result, since each takes far more
	// memory than its text. They are counted by their commas.
	Values int
}

// The limits for the lab's owner, and for anyone else.
var (
	OwnerLimits  = Limits{Memory: 1 << 30, Result: 128 << 20}
	ViewerLimits = Limits{Time: 30 * time.Second, Memory: 1 << 30, Result: 32 << 20, Values: 2_000_000}
)

// TooLarge is the error for a result that is over the limit.
func (l Limits) TooLarge() *QueryError {
	size := fmt.Sprint(l.Result>>20, " MiB")
	if l.Values > 0 {
		size += fmt.Sprint(" or ", l.Values, " values")
	}
	return &QueryError{"the result is larger than " + size + " (select fewer columns, or add WHERE or LIMIT)"}
}

// TooSlow is the error for a query that ran out of time.
func (l Limits) TooSlow() *QueryError {
	return &QueryError{fmt.Sprintf("the query took longer than %v (narrow it by run_id, kind or ts)", l.Time)}
}
