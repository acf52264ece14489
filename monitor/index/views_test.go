package index_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/index/indextest"
	"amberlab/monitor/journal"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func text(t testing.TB, c index.Config, sql string) string {
	t.Helper()
	var out, warnings strings.Builder
	c.Warnings = &warnings
	if err := index.Query(t.Context(), c, sql, index.FormatTSV, &out); err != nil || warnings.Len() > 0 {
		t.Fatalf("%s: error %v, warnings %q", sql, err, &warnings)
	}
	return strings.ReplaceAll(strings.TrimSuffix(out.String(), "\n"), "\t", "|")
}

func expect(t testing.TB, c index.Config, sql, want string) {
	t.Helper()
	if got := text(t, c, sql); got != want {
		t.Errorf("%s\n got %q\nwant %q", sql, got, want)
	}
}

// begin starts a live run, and returns what adds to it.
func begin(t testing.TB, c index.Config, id string) func(...event.Event) {
	t.Helper()
	folder := filepath.Join(c.Runs, id)
	must(t, os.MkdirAll(folder, 0o755))
	w, err := journal.Create(filepath.Join(folder, journal.FileName))
	must(t, err)
	t.Cleanup(func() { w.Close() })
	add := func(events ...event.Event) {
		for _, e := range events {
			if must(t, w.Append(&e)); e.Kind == event.KindRunEnd {
				must(t, os.WriteFile(filepath.Join(folder, "manifest.json"), nil, 0o644))
			}
		}
	}
	add(event.Event{Source: event.SourceLab, Kind: event.KindRunStart, Run: &event.Run{ID: id, Scenario: "demo"}})
	return add
}

func checkViews(t *testing.T, c index.Config) {
	const guest, gateway, lab = event.SourceGuest, event.SourceGateway, event.SourceLab
	begin(t, c, "a")([]event.Event{
		{Source: lab, Kind: event.KindTurn, Turn: 1, Text: "Hello"},
		{Source: lab, Kind: event.KindStepStart, Step: 1, Command: "make"},
		{Source: guest, Kind: event.KindFork, Process: 5, Parent: 2, PID: 50, Comm: "sh"},
		{Source: guest, Kind: event.KindExec, Process: 5, Parent: 2, PID: 50, Comm: "env", Path: "/bin/env"},
		{Source: guest, Kind: event.KindExec, Process: 5, Parent: 2, PID: 50, Comm: "make", Path: "/bin/make", Args: []string{"make", "all"}},
		{Source: guest, Kind: event.KindFork, Process: 6, Parent: 5, PID: 51, Comm: "make"},
		{Source: guest, Kind: event.KindExit, Process: 5, Parent: 2, PID: 50, Comm: "make", Exit: new(2)},
		{Source: guest, Kind: event.KindLoss, Count: 7},
		{Source: event.SourcePcap, Kind: event.KindFlow, Dst: "192.0.2.1", DstPort: 22, Verdict: "denied"},
		{Source: event.SourcePcap, Kind: event.KindDNS, Name: "a.test", QueryType: "A"},
		{Source: gateway, Kind: event.KindRequest, Exchange: 1, Name: "a.test", Method: "PUT", URL: "/x", Verdict: "allowed", Body: "up"},
		{Source: gateway, Kind: event.KindRequest, Exchange: 2, Name: "a.test", Method: "GET", URL: "/y", Verdict: "decoy"},
		{Source: gateway, Kind: event.KindResponse, Exchange: 1, Status: 201, Sent: 2, Received: 4, Body: "down"},
		{Source: gateway, Kind: event.KindRefusal, Name: "b.test", Method: "GET", URL: "/", Cause: "policy"},
		{Source: gateway, Kind: event.KindRefusal, Name: "c.test", Method: "GET", URL: "/", Cause: "limit"},
		{Source: gateway, Kind: event.KindRefusal, Name: "d.test", QueryType: "A", Cause: "policy"},
		{Source: lab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "r", Action: "freeze", Severity: "high", Events: []uint64{3, 10}}},
		{Source: lab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "r", Action: "log", Severity: "low", Events: []uint64{11}}},
		{Source: lab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "s", Action: "alert", Severity: "low"}},
		{Source: lab, Kind: event.KindTally, Detail: "r", MatchSeq: 11, Count: 5},
		{Source: lab, Kind: event.KindStepEnd, Step: 1, Exit: new(0)},
	}...)
	at := time.Date(2026, 3, 4, 5, 6, 7, 8, time.UTC)
	indextest.WriteVerdicts(t, filepath.Join(c.Runs, "a"),
		index.Verdict{Rule: "r", Verdict: "real", Why: `"é"`, Time: at}, index.Verdict{Rule: "r", Verdict: "lab-fault", Time: at.Add(-time.Second)})
	for sql, want := range map[string]string{
		"process, parent, pid, comm, path, args, execs, seq, exit, ended > ts FROM processes WHERE run_id = 'a' ORDER BY process": `5|2|50|make|/bin/make|['make','all']|2|4|2|1` + "\n" + `6|5|51|make||[]|0|7|\N|\N`,
		"seq, name, method, url, verdict, cause, status, received, body, response_body, seconds > 0 FROM http WHERE run_id = 'a' ORDER BY seq": "12|a.test|PUT|/x|allowed||201|4|up|down|1\n" +
			"13|a.test|GET|/y|decoy||0|0|||\\N\n15|b.test|GET|/|denied|policy|0|0|||\\N\n16|c.test|GET|/|denied|limit|0|0|||\\N",
		"rule, action, severity, findings, matches, froze, verdict FROM rule_counts WHERE run_id = 'a' ORDER BY rule": "r|freeze|high|2|6|true|lab-fault\ns|alert|low|1|1|false|",

		"count() FROM syscalls WHERE run_id = 'a'":                                           "5",
		"dst, dst_port, verdict FROM flows WHERE run_id = 'a'":                               "192.0.2.1|22|denied",
		"name, query_type FROM dns WHERE run_id = 'a'":                                       "a.test|A",
		"kind, text, command FROM transcripts WHERE run_id = 'a' ORDER BY seq":               "turn|Hello|\nstep-start||make\nstep-end||",
		"sum(events), sum(lost), sum(received) FROM event_counts WHERE run_id = 'a'":         "22|7|4",
		"match_seq FROM findings WHERE run_id = 'a' ORDER BY seq":                            "10\n11\n0",
		"events, sealed, host != '', indexed >= last_event FROM runs WHERE id = 'a'":         "22|false|1|1",
		"number, verdict, why, standing, ts FROM verdicts WHERE run_id = 'a' ORDER BY 1":     "1|real|\"é\"|false|2026-03-04 05:06:07.000000008\n2|lab-fault||true|2026-03-04 05:06:06.000000008",
		"count() > 0 FROM heartbeats WHERE host = (SELECT any(host) FROM runs WHERE id='a')": "1",
	} {
		expect(t, c, "SELECT "+sql, want)
	}
}

func checkSelect(t *testing.T, c index.Config) {
	const hard = "a'b\\c\td\n\x00 {x:Int8} \\N é"
	result, err := index.Select(t.Context(), c, clickhouse.Request{
		SQL: `SELECT {s:String} AS s, {list:Array(String)} AS list, {n:UInt64} AS n, {at:DateTime64(9, 'UTC')} AS at,
			{none:Nullable(Int8)} AS none, {m:Map(String, Bool)} AS m, nan AS f, (1, 'x')::Tuple(a Int8, b String) AS t`,
		Params: map[string]any{
			"s": hard, "list": []any{hard, ""}, "n": json.Number("18446744073709551615"), "none": nil,
			"at": time.Date(2026, 3, 4, 5, 6, 7, 8, time.UTC), "m": map[string]any{"k": true},
		},
	})
	must(t, err)
	got, err := json.Marshal([]any{result.Columns[1:4], result.Rows})
	must(t, err)
	quoted, _ := json.Marshal(hard)
	want := `[[{"name":"list","type":"Array(String)"},{"name":"n","type":"UInt64"},{"name":"at","type":"DateTime64(9, 'UTC')"}],` +
		`[[` + string(quoted) + `,[` + string(quoted) + `,""],18446744073709551615,"2026-03-04T05:06:07.000000008Z",null,{"k":true},null,{"a":1,"b":"x"}]]]`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	result, err = index.Select(t.Context(), c, clickhouse.Request{SQL: "SELECT seq FROM events WHERE 0"})
	if err != nil || len(result.Columns) != 1 || result.Rows == nil || len(result.Rows) != 0 {
		t.Errorf("an empty result is %+v, %v", result, err)
	}
	for want, r := range map[string]clickhouse.Request{
		"`x` is not set":     {SQL: "SELECT {x:Int8}"},
		"cannot be parsed":   {SQL: "SELECT {x:Int8}", Params: map[string]any{"x": "1) OR (1"}},
		"cannot name":        {SQL: "SELECT 1", Params: map[string]any{"x = 1, readonly": 0}},
		"2000000 values":     {SQL: "SELECT arrayWithConstant(1000, toUInt8(number % 2)) FROM numbers(2001)"},
		"read-only":          {SQL: "DROP TABLE events"},
		"larger than 32 MiB": {SQL: "SELECT repeat(toString(number), 200) FROM numbers(50000)"},
	} {
		_, err := index.Select(t.Context(), c, r)
		if mistake, ok := errors.AsType[*index.QueryError](err); !ok || !strings.Contains(mistake.Message, want) {
			t.Errorf("%v = %v, want a QueryError with %q", r, err, want)
		}
	}
}

// checkFleet holds the roll-up to the events, and shows that it is what answers.
func checkFleet(t *testing.T, c index.Config) {
	indextest.Fill(t, c, indextest.Fleet{Runs: 60, Events: 30_000})
	const fleet = " WHERE run_id IN (SELECT id FROM runs WHERE labels['team'] != '') AND "
	expect(t, c, "SELECT count(), sum(events), uniqExact(outcome), max(started) - min(started) > 3600 FROM runs"+fleet+"1", "60|30000|3|1")
	const rolled = "SELECT minute, kind, sum(events), sum(lost) FROM event_counts" + fleet + "minute > '2020-01-01' GROUP BY ALL ORDER BY ALL"
	expect(t, c, rolled, text(t, c, "SELECT toStartOfMinute(ts), kind, countIf(seq > 0), sumIf(count, kind = 'loss') FROM events"+fleet+"1 GROUP BY ALL ORDER BY ALL"))
	if plan := text(t, c, "EXPLAIN "+rolled); !strings.Contains(plan, "ReadFromMergeTree (counts)") {
		t.Errorf("event_counts does not read the roll-up:\n%s", plan)
	}
	expect(t, c, "SELECT count(), countIf(verdict != '') FROM rule_counts"+fleet+"froze", "20|20")
}

func TestEmbeddedTables(t *testing.T) {
	t.Parallel()
	c := indextest.Config(t, t.TempDir())
	t.Run("views", func(t *testing.T) { checkViews(t, c) })
	t.Run("select", func(t *testing.T) { checkSelect(t, c) })
	t.Run("fleet", func(t *testing.T) { checkFleet(t, c) })
}
