package index

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestParseFormat(t *testing.T) {
	for name, withHeader := range map[string]Format{
		"tsv": FormatTSVHeader, "CSV": FormatCSVHeader, "json": FormatJSON, "table": FormatTable, "tsv-header": FormatTSVHeader,
	} {
		if got, err := ParseFormat(name); err != nil || got.WithHeader() != withHeader {
			t.Errorf("ParseFormat(%q) = %q, %v", name, got, err)
		}
	}
	if _, err := ParseFormat("xml"); err == nil || !strings.Contains(err.Error(), "table, tsv, csv or json") {
		t.Errorf("ParseFormat(xml): %v", err)
	}
}

func TestFormats(t *testing.T) {
	l := newLab(t)
	l.finished("a", 1)
	const two = "SELECT seq, kind FROM events WHERE seq < 3 ORDER BY seq"
	for _, c := range []struct {
		sql    string
		format Format
		want   string
	}{
		{"SELECT count() FROM events", FormatTSV, "3\n"},
		{two, FormatTSVHeader, "seq\tkind\n1\trun-start\n2\topen\n"},
		{two, FormatCSV, "1,\"run-start\"\n2,\"open\"\n"},
		{two, FormatCSVHeader, "\"seq\",\"kind\"\n1,\"run-start\"\n2,\"open\"\n"},
		{two, FormatJSON, "[\n{\"seq\":1,\"kind\":\"run-start\"},\n{\"seq\":2,\"kind\":\"open\"}\n]\n"},
		{two, FormatTable, "┌─seq─┬─kind──────┐\n│   1 │ run-start │\n│   2 │ open      │\n└─────┴───────────┘\n"},
		{"SELECT * FROM findings", FormatJSON, "[]\n"},
		{"SELECT * FROM findings", FormatTSV, ""},
		{"SELECT 1;", FormatTSV, "1\n"},
		{"SELECT 1 -- why; not", FormatTSV, "1\n"},
		{"/* a */ SELECT ';'; -- b\n", FormatTSV, ";\n"},
		{"SELECT 1 AS a FORMAT JSONEachRow;", FormatTable, "{\"a\":1}\n"},
		{"SHOW TABLES NOT LIKE '\\_%'", FormatTSV, "dns\nevent_counts\nevents\nfindings\nflows\nheartbeats\nhttp\nprocesses\nrule_counts\nruns\nsyscalls\ntranscripts\nverdicts\n"},
		{"DESCRIBE (SELECT id FROM runs)", FormatCSV, `"id","String","","","","",""` + "\n"},
	} {
		if got, _, err := l.try(c.sql, c.format); got != c.want || err != nil {
			t.Errorf("%s as %s = %q, %v; want %q", c.sql, c.format, got, err, c.want)
		}
	}
	if got := l.tsv("SELECT number FROM numbers(1000000)"); strings.Count(got, "\n") != 999_999 {
		t.Errorf("a million rows came back as %d lines", strings.Count(got, "\n")+1)
	}
}

func (l *lab) expectRefusal(sql, want string) {
	l.t.Helper()
	got, _, err := l.try(sql, FormatTSV)
	mistake, ok := errors.AsType[*QueryError](err)
	if !ok || got != "" || !strings.Contains(mistake.Message, want) {
		l.t.Errorf("%.80s = %.80q, %v; want a QueryError with %q", sql, got, err, want)
	} else if strings.Contains(mistake.Message, "DB::Exception") || strings.Contains(mistake.Message, "formatQuery") {
		l.t.Errorf("%.80s: cluttered message: %s", sql, mistake.Message)
	}
}

func TestMistakesAreQueryErrors(t *testing.T) {
	l := newLab(t)
	for sql, want := range map[string]string{
		"SELEC 1":                     "Syntax error",
		"SELECT 'open":                "not closed",
		"SELECT \x00\xff":             "Syntax error",
		"SELECT nope FROM events":     "nope",
		"SELECT * FROM event":         "UNKNOWN_TABLE",
		"SELECT 1 FORMAT Nope":        "Unknown format",
		"SELECT 1; SELECT 2":          "one statement",
		"":                            "Empty query",
		"-- nothing":                  "Empty query",
		strings.Repeat(" ", maxSQL+1): "longer than",
		strings.Repeat("(", 100_000):  "depth",
		"SELECT throwIf(number = 100000, 'late') FROM numbers(200000)": "late",
	} {
		l.expectRefusal(sql, want)
	}
	l.expect("SELECT 1", "1")
}

func TestQueriesOnlyRead(t *testing.T) {
	l := newLab(t)
	l.finished("a", 10)
	folder := t.TempDir()
	existing, fresh := filepath.Join(folder, "existing"), filepath.Join(folder, "fresh")
	must(t, os.WriteFile(existing, []byte("x\n"), 0o644))
	path := quote(existing)
	structure := quote("b Int8, a String ALIAS file(" + path + ")")
	for sql, want := range map[string]string{
		"DROP TABLE events":                                       "read-only",
		"TRUNCATE TABLE events":                                   "read-only",
		"ALTER TABLE events DELETE WHERE 1":                       "read-only",
		"INSERT INTO events (seq) VALUES (1)":                     "read-only",
		"CREATE TABLE t (a Int8) ORDER BY a":                      "read-only",
		"SET readonly = 0":                                        "read-only",
		"SYSTEM STOP MERGES":                                      "read-only",
		"SELECT 1 INTO OUTFILE " + quote(fresh):                   "read-only",
		"SELECT 1 INTO OUTFILE " + quote(fresh) + "; )":           "Syntax error",
		"SELECT 1; DROP TABLE events":                             "one statement",
		"SELECT 1 SETTINGS readonly = 0":                          "cannot change settings",
		"SELECT 1 SETTINGS max_memory_usage = 0":                  "cannot change settings",
		"FROM (SELECT 1 SETTINGS readonly = 0) SELECT *":          "cannot change settings",
		"SELECT * FROM filesystem(" + quote(folder) + ")":         "ACCESS_DENIED",
		"SELECT * FROM file(" + path + ", LineAsString)":          "host's files",
		"SELECT file(" + path + ")":                               "host's files",
		"SELECT `fi\\x6ce` /* ' */ (" + path + ")":                "host's files",
		"SELECT * APPLY file FROM (SELECT " + path + ")":          "host's files",
		"SELECT arrayMap(file, [" + path + "])":                   "host's files",
		"SHOW TABLES WHERE file(" + path + ") != ''":              "host's files",
		"SELECT a FROM generateRandom(" + structure + ") LIMIT 1": "host's files",
		"SELECT * FROM `null`(" + structure + ")":                 "host's files",
		"SELECT structureToProtobufSchema(" + structure + ")":     "host's files",
	} {
		l.expectRefusal(sql, want)
	}
	if _, err := os.Stat(fresh); err == nil {
		t.Error("a query wrote a file")
	}
	l.expectOnce(1, 12, 1)
	l.expect("SELECT length('file(\\' SETTINGS a = 1') AS file, NULL IN (1) AS settings ORDER BY file", "21\t\\N")
	l.expect("SELECT length("+quote(strings.Repeat("'", maxSQL/2-20))+") > 0", "1")
}

func TestQueriesAreBounded(t *testing.T) {
	l := newLab(t)
	l.expect("SELECT 1", "1")
	pid := l.pid()
	const greedy = "SELECT groupArray(number) FROM numbers(1e9)"
	l.expectRefusal(greedy, "MEMORY_LIMIT_EXCEEDED")
	l.expectRefusal("FROM ("+greedy+" SETTINGS max_memory_usage = 0) SELECT 1, *", "cannot change settings")
	l.expectRefusal("SELECT randomPrintableASCII(1000) FROM system.numbers", "larger than 128 MiB")
	// A constant takes no room until it is formatted.
	l.expectRefusal("SELECT repeat('x', 1000) FROM numbers(140000)", "larger than 128 MiB")
	if l.pid() != pid {
		t.Error("the indexer did not survive")
	}
}

const endless = "SELECT sum(sleepEachRow(0.00001)) AS endless FROM system.numbers"

func (l *lab) waitForEndless(n string) {
	l.t.Helper()
	waitFor(l.t, n+" endless queries", func() bool {
		return l.tsv("SELECT count() FROM system.processes WHERE query = "+quote(endless)) == n
	})
}

func TestCancellingEndsTheQuery(t *testing.T) {
	l := newLab(t)
	for range maxQueries + 1 { // a leaked slot would stop the last round
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- Query(ctx, l.Config, endless, FormatTSV, io.Discard) }()
		l.waitForEndless("1")
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			t.Fatalf("Query = %v, want it cancelled", err)
		}
		l.waitForEndless("0")
	}
}

func TestQueryOutlivesItsIndexer(t *testing.T) {
	l := newLab(t)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- Query(ctx, l.Config, endless, FormatTSV, io.Discard) }()
	l.waitForEndless("1")
	l.kill(l.pid())
	l.waitForEndless("1")

	pid := l.pid()
	conn, err := dial(l.Dir)
	must(t, err)
	if _, err := exchange(ctx, conn, request{Schema: schemaVersion(migrations) + 1, Settings: l.digest()}); err == nil {
		t.Error("the indexer answered a newer client")
	}
	l.waitForExit(pid)
	l.waitForEndless("1")

	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Errorf("Query = %v, want it still running until cancelled", err)
	}
}
