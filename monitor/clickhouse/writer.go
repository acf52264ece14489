package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const (
	// statementWithin bounds the wait for a server that has gone silent.
	statementWithin = time.Minute
	// busyWithin bounds the wait for an earlier Writer's last statement, which is
	// often still running when one indexer takes over from another.
	busyWithin = 3 * time.Second
	// codeBusy is ClickHouse's QUERY_WITH_SAME_ID_IS_ALREADY_RUNNING.
	codeBusy = 216
)

// Writer runs one statement at a time on a server, connecting as needed. It is
// not safe for concurrent use.
//
// All its statements bear one query id, and a server refuses an id that is in
// use. It has taken an INSERT's id before it is sent any row. So once a statement
// has succeeded, no earlier one of any Writer of that name can still take effect,
// though its connection broke or its process died.
type Writer struct {
	dsn  DSN
	id   string
	conn driver.Conn
	// settings is nil until the server has said which it knows.
	settings ch.Settings
}

// NewWriter does not connect yet.
func NewWriter(dsn DSN, name string) (*Writer, error) {
	options, err := dsn.options()
	if err != nil {
		return nil, err
	}
	options.MaxOpenConns, options.MaxIdleConns = 1, 1
	if options.ReadTimeout == 0 {
		options.ReadTimeout = statementWithin
	}
	conn, err := ch.Open(options)
	return &Writer{dsn: dsn, id: "amberlab-" + name, conn: conn}, dsn.explain(err)
}

var writerSettings = ch.Settings{
	// A statement has taken effect when it returns.
	"async_insert": 0, "mutations_sync": 1,
	// The caller knows what is stored. The server must not guess.
	"insert_deduplicate": 0, "replace_running_query": 0,
	"max_partitions_per_insert_block": 0,
	// An INSERT whose sender has vanished holds the query id for this long.
	"receive_timeout": 30,
}

// do calls statement with a context that carries the query id and the settings.
func (w *Writer) do(ctx context.Context, statement func(context.Context) error) (err error) {
	if w.settings == nil {
		err = w.learnSettings(ctx)
	}
	for began := time.Now(); err == nil; err = ctx.Err() {
		err = statement(ch.Context(ctx, ch.WithQueryID(w.id), ch.WithSettings(w.settings)))
		if refusal, ok := errors.AsType[*ch.Exception](err); !ok || refusal.Code != codeBusy || time.Since(began) > busyWithin {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	if err != nil {
		w.settings = nil // it may come back upgraded
	}
	return w.dsn.explain(err)
}

func (w *Writer) learnSettings(ctx context.Context) error {
	rows, err := queryStrings(ctx, w.conn, "SELECT name FROM system.settings")
	known := map[string]bool{}
	for _, row := range rows {
		known[row[0]] = true
	}
	w.settings = maps.Clone(writerSettings)
	maps.DeleteFunc(w.settings, func(name string, _ any) bool { return !known[name] })
	return err
}

// Exec runs a statement that gives no rows.
func (w *Writer) Exec(ctx context.Context, sql string) error {
	return w.do(ctx, func(ctx context.Context) error { return w.conn.Exec(ctx, sql) })
}

// Strings runs a SELECT whose columns are all strings.
func (w *Writer) Strings(ctx context.Context, sql string) (rows [][]string, err error) {
	err = w.do(ctx, func(ctx context.Context) error {
		rows, err = queryStrings(ctx, w.conn, sql)
		return err
	})
	return rows, err
}

func queryStrings(ctx context.Context, conn driver.Conn, sql string) (all [][]string, err error) {
	rows, err := conn.Query(ctx, sql)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for into := make([]any, len(rows.Columns())); rows.Next(); {
		row := make([]string, len(into))
		for i := range row {
			into[i] = &row[i]
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// Insert stores b. After an error, it may or may not be stored.
func (w *Writer) Insert(ctx context.Context, b *Block) error {
	return w.do(ctx, func(ctx context.Context) error {
		// The driver has no limit of its own on sending to a server that does not read.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(5*statementWithin, cancel).Stop()
		statement, used := b.statement()
		batch, err := w.conn.PrepareBatch(ctx, statement)
		if err != nil {
			return err
		}
		for i, to := range batch.Columns() {
			if err := used[i].appendTo(to, b.rows); err != nil {
				return errors.Join(fmt.Errorf("encode %s.%s: %w", b.Table, used[i].name, err), batch.Abort())
			}
		}
		return batch.Send()
	})
}

// Close hangs up.
func (w *Writer) Close() error { return w.conn.Close() }
