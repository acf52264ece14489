package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Select runs a statement on a server, in read-only mode and within limits. The
// tables that it can read are up to the grants of the DSN's user. With a limit on time, the
// SQL is taken for a stranger's, and must pass Screen. An error that is the SQL's
// fault is a *QueryError.
func Select(ctx context.Context, dsn DSN, r Request, limits Limits) (*Result, error) {
	result := &Result{Rows: [][]any{}}
	columns, err := scan(ctx, dsn, r, limits, func(types []*dataType, values []any) error {
		row := make([]any, len(values))
		for i, value := range values {
			row[i] = types[i].plain(reflect.ValueOf(value))
		}
		result.Rows = append(result.Rows, row)
		return nil
	})
	if err != nil {
		return nil, err
	}
	result.Columns = columns
	return result, nil
}

// reads matches the start of a statement that only reads. Read-only mode alone
// would let SYSTEM, KILL and BACKUP through to a user with their grants.
var reads = regexp.MustCompile(`(?is)\A(\s|\(|--[^\n]*\n|/\*([^*/]|\*+[^*/]|/+[^*/])*\*+/)*(SELECT|WITH|FROM|SHOW|DESC|DESCRIBE|EXPLAIN|EXISTS)\b`)

// scan calls visit with each row. Each query has a connection of its own, so that
// it inherits nothing, and hanging up cancels it.
func scan(ctx context.Context, dsn DSN, r Request, limits Limits, visit func([]*dataType, []any) error) ([]Column, error) {
	params, err := r.ParamTexts()
	if err != nil {
		return nil, err
	}
	if !reads.MatchString(r.SQL) {
		return nil, &QueryError{"the index is read-only: use SELECT, SHOW, DESCRIBE or EXPLAIN"}
	}
	options, err := dsn.options()
	if err != nil {
		return nil, err
	}
	if options.ReadTimeout == 0 {
		options.ReadTimeout = 24 * time.Hour // ctx and limits bound it
	}
	// The driver would turn a deadline into a setting, which a read-only user cannot send.
	own, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() { cancel(ctx.Err()) })()
	if limits.Time > 0 {
		defer time.AfterFunc(limits.Time, func() { cancel(limits.TooSlow()) }).Stop()
	}
	// A value can take more room on the wire than as text.
	meter(options, 4*limits.Result, func() { cancel(limits.TooLarge()) })
	conn, err := ch.Open(options)
	if err != nil {
		return nil, dsn.explain(err)
	}
	defer conn.Close()
	settings, err := restrictions(own, conn, limits)
	if err != nil {
		return nil, dsn.explain(err)
	}

	if limits.Time > 0 {
		err = screenOn(ch.Context(own, ch.WithSettings(settings)), conn, r.SQL)
	}
	if mistake, ok := errors.AsType[*QueryError](err); ok {
		return nil, mistake
	}
	var rows driver.Rows
	if err == nil {
		rows, err = conn.Query(ch.Context(own, ch.WithSettings(settings), ch.WithParameters(params)), r.SQL)
	}
	size, count := 0, 0
	var columns []Column
	if err == nil {
		columns, err = eachRow(rows, func(types []*dataType, values []any) error {
			for i, value := range values {
				text := types[i].text(reflect.ValueOf(value), false)
				size, count = size+1+len(text), count+1+strings.Count(text, ",")
			}
			if size > limits.Result || limits.Values > 0 && count > limits.Values {
				cancel(limits.TooLarge())
				return context.Canceled
			}
			return visit(types, values)
		})
		_ = rows.Close() // eachRow has its error
	}
	exception, refused := errors.AsType[*ch.Exception](err)
	switch {
	case err == nil:
		return columns, nil
	case own.Err() != nil:
		return nil, context.Cause(own)
	case refused && exception.Code == codeTooMuch:
		return nil, limits.TooLarge()
	case refused && exception.Code == codeTimeout && limits.Time > 0:
		return nil, limits.TooSlow()
	case refused:
		return nil, &QueryError{strings.TrimSpace(strings.TrimPrefix(WithoutEcho(exception.Message), "DB::Exception: "))}
	case strings.Contains(err.Error(), "unsupported column type"):
		return nil, &QueryError{"a column's type cannot be read from a server (wrap it in toString)"}
	}
	return nil, dsn.explain(err)
}

// ClickHouse's codes TIMEOUT_EXCEEDED and TOO_MANY_ROWS_OR_BYTES.
const codeTimeout, codeTooMuch = 159, 396

// restrictions returns the settings that hold a query to limits, and keep it from
// changing them. A user who is read-only already can be sent none.
func restrictions(ctx context.Context, conn driver.Conn, limits Limits) (ch.Settings, error) {
	rows, err := queryStrings(ctx, conn, "SELECT name, value FROM system.settings WHERE name IN ('readonly', 'max_memory_usage', 'max_execution_time')")
	if err != nil {
		return nil, err
	}
	has := map[string]string{}
	for _, row := range rows {
		has[row[0]] = row[1]
	}
	switch bounded := has["max_memory_usage"] != "0" && has["max_execution_time"] != "0"; {
	case has["readonly"] == "0":
		settings := ch.Settings{"readonly": 1, "max_memory_usage": limits.Memory, "max_result_bytes": limits.Result, "max_block_size": 8192}
		if limits.Time > 0 {
			settings["max_execution_time"] = int(max(1, limits.Time/time.Second))
		}
		return settings, nil
	case limits.Time == 0, has["readonly"] == "1" && bounded:
		return ch.Settings{}, nil
	}
	return nil, fmt.Errorf("a query could exceed or raise its limits, as the user has readonly = %s "+
		"(give it readonly = 1, max_memory_usage and max_execution_time, as in docs/clickhouse.md)", has["readonly"])
}

func eachRow(rows driver.Rows, visit func([]*dataType, []any) error) (columns []Column, err error) {
	var types []*dataType
	described := rows.ColumnTypes()
	for _, c := range described {
		columns, types = append(columns, Column{c.Name(), c.DatabaseTypeName()}), append(types, parseType(c.DatabaseTypeName()))
	}
	for values := make([]any, len(columns)); rows.Next(); {
		for i, c := range described {
			if scanned := c.ScanType(); scanned != nil {
				values[i] = reflect.New(scanned).Interface()
			} else {
				values[i] = new(any)
			}
		}
		if err := rows.Scan(values...); err != nil {
			return nil, err
		}
		if err := visit(types, values); err != nil {
			return nil, err
		}
	}
	return columns, rows.Err()
}
