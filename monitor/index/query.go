package index

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"amberlab/monitor/clickhouse"
)

// shipWithin bounds how long Select waits for this host's events to reach a server.
const shipWithin = 5 * time.Second

// Query runs one read-only statement of the lab's owner, and writes its result to
// out: all of it or, on an error, none. The result reflects at least every event
// that was in a journal when Query was called. It starts the indexer if need be.
// An error that is the SQL's fault is a *QueryError.
func Query(ctx context.Context, c Config, sql string, format Format, out io.Writer) error {
	return c.print(ctx, clickhouse.Request{SQL: sql}, format, false, out)
}

// Select runs one read-only statement of someone who is not trusted, within
// clickhouse.ViewerLimits. It is otherwise like Query. It refuses to run if the
// embedded engine could not be confined, or on a server without Settings.ReadDSN.
func Select(ctx context.Context, c Config, r clickhouse.Request) (*clickhouse.Result, error) {
	var result *clickhouse.Result
	answer, err := c.query(ctx, r, formatTyped, true, func(dsn clickhouse.DSN, limits clickhouse.Limits) (_ []byte, err error) {
		result, err = clickhouse.Select(ctx, dsn, r, limits)
		return nil, err
	})
	if err != nil {
		return nil, err
	}
	if result == nil {
		if result, err = decodeTyped(answer.Result); err != nil {
			return nil, &QueryError{Message: "the result has a form of its own (leave out FORMAT)"}
		}
	}
	result.Warnings = answer.Warnings
	return result, nil
}

// SelectText is Select with the output of Query.
func SelectText(ctx context.Context, c Config, r clickhouse.Request, format Format, out io.Writer) error {
	return c.print(ctx, r, format, true, out)
}

func (c Config) print(ctx context.Context, r clickhouse.Request, format Format, untrusted bool, out io.Writer) error {
	format, err := ParseFormat(string(format))
	if err != nil {
		return err
	}
	answer, err := c.query(ctx, r, format, untrusted, func(dsn clickhouse.DSN, limits clickhouse.Limits) ([]byte, error) {
		return clickhouse.Print(ctx, dsn, r, layouts[format].name, limits)
	})
	if c.warn(answer.Warnings); err != nil {
		return err
	}
	_, err = out.Write(answer.Result)
	return err
}

// query has the indexer run r on the embedded engine, or else calls onServer.
func (c Config) query(ctx context.Context, r clickhouse.Request, format Format, untrusted bool,
	onServer func(clickhouse.DSN, clickhouse.Limits) ([]byte, error),
) (answer reply, err error) {
	params, err := r.ParamTexts()
	if err = cmp.Or(err, checkLength(r.SQL, params), c.refresh()); err != nil {
		return answer, err
	}
	limits := clickhouse.OwnerLimits
	if untrusted {
		limits = clickhouse.ViewerLimits
	}
	if c.DSN == "" {
		return c.call(ctx, request{Query: &userQuery{SQL: r.SQL, Params: params, Format: format, Limits: limits, Untrusted: untrusted}})
	}
	if untrusted {
		if c.ReadDSN == "" || c.ReadDSN.User() == c.DSN.User() {
			return answer, errors.New("run the query: SQL from others never runs as the user who writes to ClickHouse " +
				"(give a reading user with `amberlab clickhouse set --read-dsn`, or " + ReadDSNVariable + ")")
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, shipWithin)
		defer cancel()
	}
	answer.Warnings = c.ship(ctx)
	answer.Result, err = onServer(cmp.Or(c.ReadDSN, c.DSN), limits)
	return answer, err
}

// ship has the indexer catch up. A server can answer for the fleet though that fails.
func (c Config) ship(ctx context.Context) (warnings []string) {
	answer, err := c.call(ctx, request{})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("they are still on their way")
	}
	if err != nil {
		return []string{"this host's latest events may be missing: " + err.Error()}
	}
	return answer.Warnings
}

func (c Config) warn(warnings []string) {
	if c.Warnings != nil {
		for _, warning := range warnings {
			fmt.Fprintf(c.Warnings, "warning: %s\n", warning)
		}
	}
}

func checkLength(sql string, params map[string]string) error {
	length := len(sql)
	for name, text := range params {
		length += len(name) + len(text) + len("param_ = '', ")
	}
	if length > maxSQL {
		return &QueryError{Message: fmt.Sprintf("the SQL, with any parameters, is longer than %d KiB", maxSQL>>10)}
	}
	return nil
}

// decodeTyped reads formatTyped: a line of names, a line of types, and the rows.
func decodeTyped(text []byte) (*clickhouse.Result, error) {
	lines := json.NewDecoder(bytes.NewReader(text))
	lines.UseNumber()
	var names, types []string
	if err := errors.Join(lines.Decode(&names), lines.Decode(&types)); err != nil || len(names) != len(types) {
		return nil, errors.New("no header")
	}
	result := &clickhouse.Result{Rows: [][]any{}}
	for i := range names {
		result.Columns = append(result.Columns, clickhouse.Column{Name: names[i], Type: types[i]})
	}
	for lines.More() {
		var row []any
		if err := lines.Decode(&row); err != nil || len(row) != len(names) {
			return nil, errors.New("a malformed row")
		}
		result.Rows = append(result.Rows, row)
	}
	return result, nil
}
