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
	"sync"
	"time"

	"amberlab/monitor/chdb"
)

// Limits on users' queries. engine.xml holds the one on the whole engine.
const (
	maxSQL     = 256 << 10
	maxResult  = 128 << 20
	maxMemory  = 1 << 30
	maxQueries = 3 // at once; more wait their turn
)

var userSettings = []string{
	fmt.Sprint("--max_result_bytes=", maxResult),
	fmt.Sprint("--max_memory_usage=", maxMemory),
	fmt.Sprint("--max_bytes_before_external_group_by=", maxMemory/4),
	fmt.Sprint("--max_bytes_before_external_sort=", maxMemory/4),
	// Cancellation and the limit on the result act between blocks.
	"--max_block_size=8192",
	// admit quotes the SQL, which can double it.
	fmt.Sprint("--max_query_size=", 3*maxSQL),
	"--readonly=1",
}

// userQuery runs SQL that may be wrong, greedy or destructive.
func (e *engine) userQuery(ctx context.Context, sql string, format Format) ([]byte, error) {
	layout, ok := layouts[format]
	if !ok {
		return nil, fmt.Errorf("the running indexer does not know the format %q", format)
	}
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	tag := rand.Text()
	conn, err := e.session(slices.Concat(layout.settings, []string{"--log_comment=" + tag}, userSettings)...)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	conn.MaxResult = maxResult
	if err := admit(conn, sql); err != nil {
		return nil, err
	}

	var killer sync.WaitGroup
	done := make(chan struct{})
	killer.Go(func() { e.killWhenCancelled(ctx, tag, done) })
	result, err := conn.Query([]byte(sql), layout.name)
	close(done)
	killer.Wait()
	if err != nil {
		return nil, explain(err)
	}
	if format == FormatJSON && bytes.Equal(result, []byte("[\n\n]\n")) {
		return []byte("[]\n"), nil
	}
	return result, nil
}

// admit accepts one statement that only reads. The readonly setting is not
// enough: it allows SYSTEM statements and INTO OUTFILE.
func admit(conn *chdb.Conn, sql string) error {
	switch statements, readOnly := conn.Classify([]byte(sql)); {
	case statements == 0:
		// Ask for the parser's complaint without running the text, whose first
		// statements may be valid.
		_, err := conn.Query([]byte("SELECT formatQuery("+quote(sql)+")"), "Null")
		if err == nil {
			return &QueryError{"the SQL holds no statement"}
		}
		return &QueryError{tidy(echoed.ReplaceAllString(err.Error(), " $1"))}
	case statements > 1:
		return &QueryError{"give one statement at a time"}
	case !readOnly:
		return &QueryError{"the index is read-only: use SELECT, SHOW, DESCRIBE or EXPLAIN, without INTO OUTFILE"}
	}
	formatted, err := conn.Query([]byte("SELECT formatQuerySingleLine("+quote(sql)+")"), "RawBLOB")
	if err != nil {
		return explain(err)
	}
	return screen(string(formatted))
}

// killWhenCancelled keeps on killing, as the query may not have begun yet.
func (e *engine) killWhenCancelled(ctx context.Context, tag string, done <-chan struct{}) {
	select {
	case <-done:
		return
	case <-ctx.Done():
	}
	for {
		if _, err := e.exec([]byte("KILL QUERY WHERE Settings['log_comment'] = " + quote(tag) + " ASYNC")); err != nil {
			log.Printf("cancel a query: %v", err)
		}
		select {
		case <-done:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func explain(err error) *QueryError {
	if errors.Is(err, chdb.ErrTooLarge) || strings.Contains(err.Error(), "Limit for result exceeded") {
		return &QueryError{fmt.Sprintf("the result is larger than %d MiB (select fewer columns, or add WHERE or LIMIT)", maxResult>>20)}
	}
	return &QueryError{tidy(err.Error())}
}

var (
	// The engine wraps an exception anew at each layer that it passes through.
	prefixes = regexp.MustCompile(`^(Code: \d+\. DB::Exception: )+`)
	suffixes = regexp.MustCompile(`( \(version [^)]*\)\. \([A-Z_]+\))+$`)
	// echoed is where an error in admit's own statement quotes that statement.
	echoed = regexp.MustCompile(`(?s):? In scope SELECT formatQuery\(.*(\([A-Z_]+\))$`)
)

func tidy(message string) string {
	return suffixes.ReplaceAllString(prefixes.ReplaceAllString(message, ""), "")
}
