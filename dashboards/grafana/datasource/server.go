package datasource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// loginCodes are ClickHouse's for an unknown user, a wrong or missing password, and any failed login.
var loginCodes = []int32{192, 193, 194, 516}

// server queries a ClickHouse server.
type server struct {
	conn    driver.Conn
	timeout time.Duration
	// writer says whether the user lacks the setting readonly. It is nil until known.
	writer atomic.Pointer[bool]
}

func openServer(s settings) (source, error) {
	options, err := clickhouse.ParseDSN(s.Address)
	if err != nil {
		return nil, fmt.Errorf("read the address: %w (write it as clickhouse://HOST:9000/DATABASE)", err)
	}
	options.Auth.Username, options.Auth.Password = cmp.Or(s.User, options.Auth.Username), s.password
	// The driver also waits this long for a free connection, and a dashboard asks for all its panels at once.
	options.DialTimeout = cmp.Or(options.DialTimeout, s.timeout())
	options.ReadTimeout = cmp.Or(options.ReadTimeout, s.timeout()+time.Second)
	if err := s.trust(options.TLS); err != nil {
		return nil, err
	}
	conn, err := clickhouse.Open(options)
	if err != nil {
		return nil, fmt.Errorf("open ClickHouse: %w", err)
	}
	return &server{conn: conn, timeout: s.timeout()}, nil
}

// isWriter asks once. A user who is read-only already may set nothing, not even that.
func (s *server) isWriter(ctx context.Context) (bool, error) {
	if known := s.writer.Load(); known != nil {
		return *known, nil
	}
	setting, err := s.read(ctx, "SELECT value FROM system.settings WHERE name = 'readonly'", nil)
	if err != nil {
		return false, err
	}
	writer := len(setting.Rows) == 0 || setting.Rows[0][0] == "0"
	s.writer.Store(&writer)
	return writer, nil
}

func (s *server) query(ctx context.Context, sql string) (*result, error) {
	writer, err := s.isWriter(ctx)
	if err != nil {
		return nil, err
	}
	if writer {
		return s.read(ctx, sql, clickhouse.Settings{"readonly": 1, "max_execution_time": int(s.timeout.Seconds()) + 1})
	}
	return s.read(ctx, sql, nil)
}

func (s *server) read(ctx context.Context, sql string, settings clickhouse.Settings) (*result, error) {
	// The driver turns a deadline into a setting, so it gets the cancellation alone.
	undated, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	defer cancel()
	if settings != nil {
		undated = clickhouse.Context(undated, clickhouse.WithSettings(settings))
	}
	rows, err := s.conn.Query(undated, sql)
	if err != nil {
		return nil, explain(err)
	}
	defer func() {
		cancel() // or Close would read all that is left
		rows.Close()
	}()

	var r result
	types := rows.ColumnTypes()
	for _, t := range types {
		r.Columns = append(r.Columns, column{t.Name(), t.DatabaseTypeName()})
	}
	for rows.Next() {
		if len(r.Rows) == maxRows {
			return nil, errTooManyRows
		}
		row := make([]any, len(types))
		for i, t := range types {
			row[i] = reflect.New(cmp.Or(t.ScanType(), reflect.TypeFor[any]())).Interface()
		}
		if err := rows.Scan(row...); err != nil {
			return nil, mistakef("read a row: %w (convert the column with toString)", err)
		}
		for i := range row {
			row[i] = pointee(row[i])
		}
		r.Rows = append(r.Rows, row)
	}
	if err := rows.Err(); err != nil {
		return nil, explain(err)
	}
	return &r, nil
}

// pointee follows pointers, but stops at one that alone can print itself, as a *big.Int.
func pointee(p any) any {
	for v := reflect.ValueOf(p); ; v = v.Elem() {
		if v.Kind() != reflect.Pointer && v.Kind() != reflect.Interface {
			return v.Interface()
		}
		if v.IsNil() {
			return nil
		}
		_, outer := v.Interface().(fmt.Stringer)
		if _, inner := v.Elem().Interface().(fmt.Stringer); outer && !inner {
			return v.Interface()
		}
	}
}

func explain(err error) error {
	exception, ok := errors.AsType[*clickhouse.Exception](err)
	switch {
	case !ok:
		return fmt.Errorf("query ClickHouse: %w", err)
	case slices.Contains(loginCodes, exception.Code):
		return fmt.Errorf("log in to ClickHouse: %s (check the user and the password)", exception.Message)
	}
	return mistakef("%s", exception.Message)
}

func (s *server) caveat(ctx context.Context) string {
	if writer, _ := s.isWriter(ctx); writer {
		return "This user is not read-only. The plugin sets readonly=1 on each query, but a user of Grafana's own is safer."
	}
	return ""
}

func (s *server) close() { s.conn.Close() }
