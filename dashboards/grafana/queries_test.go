//go:build linux

package grafana

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"github.com/grafana/grafana-plugin-sdk-go/data"

	"amberlab/lab/labtest"
)

func testQueries(t *testing.T, s source) {
	t.Run("each type has its field", func(t *testing.T) {
		for expression, want := range map[string]string{
			"toInt8(-1)":                        "int64 -1",
			"18446744073709551615":              "uint64 18446744073709551615",
			"toDecimal64(1.5, 2)":               "*float64 1.5",
			"toInt128(7)":                       "*float64 7",
			"0 / 0":                             "*float64 null",
			"true":                              "bool true",
			"NULL":                              "*string null",
			"CAST(NULL, 'Nullable(UInt32)')":    "*int64 null",
			"toLowCardinality(toNullable('é'))": "*string é",
			"CAST('a', 'Enum8(\\'a\\' = 1)')":   "string a",
			"toIPv4('192.0.2.1')":               "string 192.0.2.1",
			"toDate('2026-01-02')":              "time.Time 00:00:00.000",
			"toDateTime('2026-01-02 12:00:00', 'Asia/Tokyo')":   "time.Time 03:00:00.000",
			"toDateTime64('2026-01-02 03:04:05.678', 9, 'UTC')": "time.Time 03:04:05.678",
			"[1, 2]::Array(UInt8)":                              "json.RawMessage [1,2]",
			"map('a', ['b'])":                                   `json.RawMessage {"a":["b"]}`,
		} {
			field := s.frame(t, query{SQL: "SELECT " + expression + " AS v"}).Fields[0]
			if got := field.Type().ItemTypeString() + " " + cell(field, 0); got != want {
				t.Errorf("%s gave %s, want %s", expression, got, want)
			}
		}
	})

	t.Run("a variable's value comes back as it was", func(t *testing.T) {
		for _, value := range []string{awkwardLabel, `\`, "'; DROP TABLE events; --", "*/ 1 /*", "\n\x00", "{a:String} ? $1 @a", "$v", "file('x') SETTINGS"} {
			q := query{Format: "variable", SQL: "SELECT /* $v */ $v AS a, '<$v>' AS b -- $v", Variables: map[string][]string{"v": {value}}}
			if got := rows(s.frame(t, q)); len(got) != 1 || got[0] != value+" | <"+value+">" {
				t.Errorf("%q gave %q", value, got)
			}
		}
	})

	t.Run("a time series is wide, in order, and labelled", func(t *testing.T) {
		frame := s.frame(t, query{Format: "timeseries", alert: true, SQL: `
			SELECT toString(number % 2) AS parity, number AS n, $__timeGroup(toDateTime(3 - number, 'UTC')) AS time, -number AS minus FROM numbers(3)`})
		want := "3 rows timeseries-wide\n  time:time.Time | minus 0:*int64 | minus 1:*int64 | n 0:*uint64 | n 1:*uint64\n" +
			"  00:00:01.000 | -2 | null | 2 | null\n  00:00:02.000 | null | -1 | null | 1\n  00:00:03.000 | 0 | null | 0 | null"
		if got := describe(frame); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
		if frame.TimeSeriesSchema().Type != data.TimeSeriesTypeWide || frame.Fields[1].Labels["parity"] != "0" || frame.Fields[0].Config.Interval != 1000 {
			t.Errorf("the schema is %v, with %v and %v", frame.TimeSeriesSchema(), frame.Fields[1].Labels, frame.Fields[0].Config)
		}
	})

	t.Run("a guest's markup and control characters are shown as text", func(t *testing.T) {
		const from = " FROM events WHERE kind = 'exec' AND comm LIKE '<img%'"
		for format, c := range map[string]struct{ sql, want string }{
			"annotations": {"SELECT toDateTime(0), comm AS title, comm AS text", `00:00:00.000 | &lt;img src=x&gt;\x1b | &lt;img src=x&gt;\x1b`},
			"table":       {"SELECT comm", `<img src=x>\x1b`},
			"logs":        {"SELECT toDateTime(0), comm AS body, comm", `00:00:00.000 | <img src=x>\x1b | {"comm":"\u003cimg src=x\u003e\\x1b"}`},
		} {
			if got := rows(s.frame(t, query{Format: format, SQL: c.sql + from})); len(got) != 1 || got[0] != c.want {
				t.Errorf("%s: got %q, want %s", format, got, c.want)
			}
		}
	})

	t.Run("the editors' examples run", func(t *testing.T) {
		text, err := os.ReadFile("src/examples.json")
		labtest.Check(t, err)
		var examples map[string]string
		labtest.Check(t, json.Unmarshal(text, &examples))
		for kind, sql := range examples {
			if frame := s.frame(t, query{SQL: sql, Format: kind}); frame.Rows() < 5 {
				t.Errorf("%s: %s", kind, describe(frame))
			}
		}
	})

	t.Run("the alert rule gives a labelled number for each freeze", func(t *testing.T) {
		q := alertQuery(t)
		want := "3 rows\n  run_id:string | rule:string | freezes:uint64"
		got := describe(s.frame(t, q))
		if !strings.HasPrefix(got, want) || !strings.Contains(got, exfiltration+" | canary-egress | 1") {
			t.Errorf("got %s", got)
		}
		q.during = backend.TimeRange{From: recorded.To, To: untilNow().To}
		if quiet := s.frame(t, q); quiet.Rows() != 0 {
			t.Errorf("after the runs: %s", describe(quiet))
		}
	})

	t.Run("a mistake is the query's, and changes nothing", func(t *testing.T) {
		for _, c := range []struct{ format, sql, want string }{
			{"", " ", "no SQL"},
			{"", "SELECT nothing FROM runs", "nothing"},
			{"", "SELECT $team", "no variable $team"},
			{"", "TRUNCATE TABLE findings", "read-only"},
			{"graph", "SELECT 1", "not a format"},
			{"timeseries", "SELECT 1", "column of times"},
			{"timeseries", "SELECT now(), 'a'", "column of numbers"},
			{"timeseries", "SELECT now(), [1] AS list", "list"},
			{"timeseries", "SELECT toDateTime(number), toString(number), 1 FROM numbers(3000)", "group by less"},
			{"logs", "SELECT now()", "named body"},
			{"annotations", "SELECT now()", "named text"},
		} {
			r := s.try(t, query{Format: c.format, SQL: c.sql})
			if r.Error == nil || !strings.Contains(r.Error.Error(), c.want) || r.Status != backend.StatusBadRequest {
				t.Errorf("%s gave %v, %v, want %q", c.sql, r.Status, r.Error, c.want)
			}
		}
		for want, q := range map[string]query{
			"cannot be live": {Format: "timeseries", SQL: "SELECT now(), 1", Live: true},
			"add a LIMIT":    {SQL: "SELECT * FROM numbers(10001)", Live: true},
		} {
			if r := s.try(t, q); r.Error == nil || !strings.Contains(r.Error.Error(), want) {
				t.Errorf("%s gave %v, want %q", q.SQL, r.Error, want)
			}
		}
		if got := rows(s.frame(t, query{SQL: "SELECT count() FROM findings"})); got[0] != "10" {
			t.Errorf("%s findings are left", got[0])
		}
	})
}
