package index

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amberlab/monitor/chdb"
	"amberlab/monitor/clickhouse"
)

// TestViewersWithoutTheTextFilter shows that the filter only words the refusals.
func TestViewersWithoutTheTextFilter(t *testing.T) {
	e := newEngine(t)
	e.screen = func(string, ...string) error { return nil }
	limits := clickhouse.Limits{Time: time.Minute, Memory: 64 << 20, Result: 1 << 20}
	try := func(sql string) (string, error) {
		result, err := e.userQuery(t.Context(), &userQuery{SQL: sql, Format: FormatTSV, Limits: limits, Untrusted: true})
		return string(result), err
	}
	expectRefusal := func(sql, want string) {
		t.Helper()
		got, err := try(sql)
		if mistake, ok := errors.AsType[*QueryError](err); !ok || !strings.Contains(mistake.Message, want) {
			t.Errorf("%s = %.80q, %v; want a QueryError with %q", sql, got, err, want)
		}
	}
	if got, err := try("SELECT file('/config.xml') != ''"); got != "1\n" {
		t.Fatalf("the filter is not off: %q, %v", got, err)
	}
	key := filepath.Join(t.TempDir(), "lab.key")
	must(t, os.WriteFile(key, []byte("decoy"), 0o644))
	const lifted = " SETTINGS readonly = 0, max_memory_usage = 0, max_result_bytes = 0, max_execution_time = 0, log_comment = '')"
	for sql, want := range map[string]string{
		"SELECT file(" + quote(key) + ")": "FILE_DOESNT_EXIST",
		"SELECT file('../lab.key')":       "FILE_DOESNT_EXIST",
		"SELECT * FROM (SELECT * FROM file(" + quote(key) + ", LineAsString)" + lifted:     "ACCESS_DENIED",
		"SELECT 1 SETTINGS max_memory_usage = 0":                                           "readonly",
		"SELECT length(a) FROM (SELECT groupArray(number) AS a FROM numbers(5e7)" + lifted: "MEMORY_LIMIT_EXCEEDED",
		"SELECT * FROM (SELECT repeat(toString(number), 100) FROM numbers(1e4)" + lifted:   "larger than 1 MiB",
	} {
		expectRefusal(sql, want)
	}

	limits.Time = 200 * time.Millisecond
	e.stopWithin = patience
	expectRefusal("SELECT * FROM (SELECT count() FROM numbers(1e12) WHERE NOT ignore(number) AND sipHash64(number) = 1"+lifted, "longer than")
	if _, err := e.run("SELECT 1"); err != nil {
		t.Fatalf("the engine did not outlive a slow query: %v", err)
	}

	// A limit that any engine exceeds stands in for a query that overshoots.
	limits.Time, e.maxResident = time.Minute, 1
	expectRefusal("SELECT sleep(3)", "more memory")
	if _, err := e.run("SELECT 1"); !errors.Is(err, chdb.ErrGone) {
		t.Errorf("an engine that grew too large gives %v", err)
	}
}

func TestViewersNeedAConfinedEngine(t *testing.T) {
	s := &server{engine: &engine{Process: &chdb.Process{Unconfined: errors.New("chroot is forbidden")}}}
	var answer reply
	if s.query(t.Context(), &userQuery{SQL: "SELECT 1", Untrusted: true}, &answer); !strings.Contains(answer.Refusal, "chroot is forbidden") {
		t.Errorf("the reply is %+v", answer)
	}
}

func TestAnEngineThatWillNotStopIsKilled(t *testing.T) {
	e := newEngine(t)
	e.stopWithin = 0
	// No query has this tag, so the order to end it does nothing.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := e.watch(ctx, "none", e.Exited()); !errors.Is(err, context.Canceled) {
		t.Errorf("watch = %v", err)
	}
}
