package index

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"regexp"
	"slices"
	"strings"
	"time"

	"amberlab/monitor/chdb"
	"amberlab/monitor/clickhouse"
)

// Limits on users' queries, beside their own. engine.xml holds the one on the whole engine.
const (
	maxSQL     = 256 << 10
	maxQueries = 3 // at once; more wait their turn
)

// guards are what the indexer holds users' queries to. Tests change them.
type guards struct {
	// screen is the check of a query's text.
	screen func(formatted string, tableFunctions ...string) error
	// The engine keeps its own limits only between blocks. Past these it is killed.
	stopWithin  time.Duration
	maxResident int64
}

var usualGuards = guards{screen: clickhouse.Screen, stopWithin: 5 * time.Second, maxResident: 5 << 30}

func (q *userQuery) settings(tag string) []string {
	spill := q.Limits.Memory / 4
	if q.Untrusted {
		spill = 0 // it could fill the disk that runs need
	}
	return slices.Concat(layouts[q.Format].settings, []string{
		"--log_comment=" + tag,
		fmt.Sprint("--max_result_bytes=", q.Limits.Result),
		fmt.Sprint("--max_memory_usage=", q.Limits.Memory),
		fmt.Sprint("--max_bytes_before_external_group_by=", spill), "--max_bytes_ratio_before_external_group_by=0",
		fmt.Sprint("--max_bytes_before_external_sort=", spill), "--max_bytes_ratio_before_external_sort=0",
		// Cancellation and the limit on the result act between blocks.
		"--max_block_size=8192",
		// admit quotes the SQL, which can double it.
		fmt.Sprint("--max_query_size=", 3*maxSQL),
		"--readonly=1",
	})
}

func (e *engine) userQuery(ctx context.Context, q *userQuery) ([]byte, error) {
	if _, ok := layouts[q.Format]; !ok {
		return nil, fmt.Errorf("the running indexer does not know the format %q", q.Format)
	}
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if q.Limits.Time > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, q.Limits.Time, q.Limits.TooSlow())
		defer cancel()
	}
	tag, done, stopped := rand.Text(), make(chan struct{}), make(chan error)
	go func() { stopped <- e.watch(ctx, tag, done) }()
	result, err := e.runUserQuery(q, tag)
	close(done)
	switch why := <-stopped; {
	case why != nil:
		return nil, why
	case errors.Is(err, chdb.ErrGone):
		return nil, err
	case err != nil:
		return nil, explain(err, q.Limits)
	case q.Limits.Values > 0 && bytes.Count(result, []byte(","))+bytes.Count(result, []byte("\n")) > q.Limits.Values:
		return nil, q.Limits.TooLarge()
	case q.Format == FormatJSON && bytes.Equal(result, []byte("[\n\n]\n")):
		return []byte("[]\n"), nil
	}
	return result, nil
}

func (e *engine) runUserQuery(q *userQuery, tag string) ([]byte, error) {
	conn, err := e.Connect(q.settings(tag)...)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	conn.MaxResult = q.Limits.Result
	if err := e.admit(conn, q.SQL); err != nil {
		return nil, err
	}
	var params []string
	for name, text := range q.Params {
		params = append(params, "param_"+name+" = "+quote(text))
	}
	if len(params) > 0 {
		if _, err := conn.Query([]byte("SET "+strings.Join(params, ", ")), "Null"); err != nil {
			return nil, err
		}
	}
	return conn.Query([]byte(q.SQL), layouts[q.Format].name)
}

// admit accepts one statement that only reads. The readonly setting is not
// enough: it allows SYSTEM statements and INTO OUTFILE.
func (e *engine) admit(conn *chdb.Session, sql string) error {
	switch class, err := conn.Classify([]byte(sql)); {
	case err != nil:
		return err
	case class.Statements == 0:
		// Ask for the parser's complaint without running the text, whose first
		// statements may be valid.
		_, err := conn.Query([]byte("SELECT formatQuery("+quote(sql)+")"), "Null")
		if err == nil {
			return &QueryError{Message: "the SQL holds no statement"}
		}
		return &QueryError{Message: tidy(clickhouse.WithoutEcho(err.Error()))}
	case class.Statements > 1:
		return &QueryError{Message: "give one statement at a time"}
	case !class.ReadOnly:
		return &QueryError{Message: "the index is read-only: use SELECT, SHOW, DESCRIBE or EXPLAIN, without INTO OUTFILE"}
	}
	formatted, err := conn.Query([]byte("SELECT formatQuerySingleLine("+quote(sql)+")"), "RawBLOB")
	if err != nil {
		return err
	}
	return e.screen(string(formatted))
}

// watch ends a query once ctx has ended or the engine has grown too large, and says which.
func (e *engine) watch(ctx context.Context, tag string, done <-chan struct{}) error {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for cancelled := false; ; {
		select {
		case <-done:
			if cancelled {
				return context.Cause(ctx)
			}
			return nil
		case <-tick.C:
		}
		if e.Memory() > e.maxResident {
			e.Kill()
			return &QueryError{Message: "the query took more memory than the engine may have (select less)"}
		}
		if ctx.Err() == nil {
			continue
		}
		if !cancelled {
			cancelled = true
			last := time.AfterFunc(e.stopWithin, e.Kill)
			defer last.Stop()
		}
		// Again at each tick, as the query may not have begun yet.
		err := e.Exec(ctx, "KILL QUERY WHERE Settings['log_comment'] = "+quote(tag)+" ASYNC")
		if err != nil && !errors.Is(err, chdb.ErrGone) {
			log.Printf("cancel a query: %v", err)
		}
	}
}

func explain(err error, limits clickhouse.Limits) *QueryError {
	if errors.Is(err, chdb.ErrTooLarge) || strings.Contains(err.Error(), "Limit for result exceeded") {
		return limits.TooLarge()
	}
	return &QueryError{Message: tidy(err.Error())}
}

var (
	// The engine wraps an exception anew at each layer that it passes through.
	prefixes = regexp.MustCompile(`^(Code: \d+\. DB::Exception: )+`)
	suffixes = regexp.MustCompile(`( \(version [^)]*\)\. \([A-Z_]+\))+$`)
)

func tidy(message string) string {
	return suffixes.ReplaceAllString(prefixes.ReplaceAllString(message, ""), "")
}
