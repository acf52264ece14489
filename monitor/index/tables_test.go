package index

import (
	"encoding/hex"
	"encoding/json"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/monitor/event"
)

func TestEveryFieldHasAColumn(t *testing.T) {
	for _, c := range []struct {
		table     string
		fields    reflect.Type
		elsewhere []string
	}{
		{"events", reflect.TypeFor[event.Event](), []string{"finding", "run"}},
		{"findings", reflect.TypeFor[event.Finding](), []string{"count"}},
		{"_progress", reflect.TypeFor[event.Run](), []string{"id"}},
	} {
		var ddl string
		for _, statement := range slices.Concat(migrations...) {
			if regexp.MustCompile(`TABLE (IF NOT EXISTS )?` + c.table + `\s`).MatchString(statement) {
				ddl += statement
			}
		}
		for field := range c.fields.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if !slices.Contains(c.elsewhere, name) && !regexp.MustCompile(`(?m)(^\s+|COLUMN IF NOT EXISTS )`+name+` `).MatchString(ddl) {
				t.Errorf("%s.%s has no column in %s: add a migration", c.fields, field.Name, c.table)
			}
		}
	}
}

func TestTimestampsStayInRange(t *testing.T) {
	for want, at := range map[string]time.Time{
		"1970-01-01 00:00:00.000000000": {},
		"2262-01-01 00:00:00.000000000": time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC),
		"2026-03-04 04:06:07.000000008": time.Date(2026, 3, 4, 5, 6, 7, 8, time.FixedZone("", 3600)),
	} {
		if got := inRange(at).UTC().Format("2006-01-02 15:04:05.000000000"); got != want {
			t.Errorf("inRange(%v) = %s, want %s", at, got, want)
		}
	}
}

const hostile = "'\"`\\ \\N \x00\n\r\t\x1b[2J \u2028 日本 😀 </a> {x:String} '); DROP TABLE events; --\n\n"

// fill sets all of v to values that are hard to store.
func fill(t *testing.T, v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
	case v.CanUint():
		v.SetUint(math.MaxUint64)
	case v.CanInt():
		v.SetInt(math.MinInt64)
	case v.CanFloat():
		v.SetFloat(0.1 + 0.7/3)
	case v.Kind() == reflect.String:
		v.SetString(hostile)
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.Kind() == reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{hostile: hostile}))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(t, v.Index(0))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(t, field)
		}
	default:
		t.Fatalf("cannot fill a %s", v.Type())
	}
}

func expectRow[Row any](l *lab, sql string, want Row) {
	l.t.Helper()
	text, _, err := l.try(sql, FormatJSON)
	must(l.t, err)
	var got []Row
	must(l.t, json.Unmarshal([]byte(text), &got))
	if !reflect.DeepEqual(got, []Row{want}) {
		l.t.Errorf("%s\n got %s\nwant %+v", sql, text, want)
	}
}

// WriteEveryField writes a run whose events have every field set.
func WriteEveryField(t *testing.T, runs, id string) event.Event {
	r := (&lab{Config{Runs: runs}, t}).start(id)
	var e event.Event
	fill(t, reflect.ValueOf(&e).Elem())
	e.Detail = strings.Repeat(hostile, 20_000)
	e.Run.ID, e.Finding.Count = id, 0
	for _, e.Kind = range []event.Kind{event.KindRunStart, event.KindFinding, event.KindRunEnd} {
		must(t, r.Append(&e))
	}
	return e
}

func TestEveryFieldRoundTrips(t *testing.T) {
	l := newLab(t)
	e := WriteEveryField(t, l.Runs, `it's a "run"\`)
	expectRow(l, "SELECT * FROM findings", *e.Finding)
	expectRow(l, "SELECT * FROM runs", *e.Run)
	e.Finding, e.Run = nil, nil
	expectRow(l, "SELECT * FROM events WHERE seq = 4", e)
	l.expect("SELECT exit, path, args, ancestry, held FROM events WHERE seq = 1", "\\N\t\t[]\t[]\tfalse")
}

func TestSQLRecoversABody(t *testing.T) {
	l := newLab(t)
	body := []byte("\x00\xff é 100% %41 + \\xff \\x5c \\\xfe")
	must(t, l.start("a").Append(&event.Event{Kind: event.KindRequest, Body: event.Encode(body)}))
	// As docs/querying.md gives it.
	const exact = `decodeURLComponent(replaceRegexpAll(replaceAll(body, '%', '%25'), '\\\\x([0-9a-f]{2})', '%\\1'))`
	l.expect("SELECT lower(hex("+exact+")) FROM events WHERE kind = 'request'", hex.EncodeToString(body))
}

func TestRunsHasOneCurrentRowPerRun(t *testing.T) {
	l := newLab(t)
	l.expectOnce(0, 0, 0)
	r := l.start("a")
	const row = "SELECT id, run_id, scenario, template, vmm, labels['team'], outcome, reason, score, ended IS NULL FROM runs"
	l.expect(row, "a\ta\tdemo\tbase\tqemu\tred\trunning\t\t\\N\t1")
	must(t, r.add(10))
	l.expectOnce(1, 11, 1)

	l.stop() // the next indexer must remember what the first event said
	must(t, r.end(event.Run{Outcome: event.OutcomeFrozen, Reason: "canary-read", Score: new(0.0)}))
	l.expect(row, "a\ta\tdemo\tbase\tqemu\tred\tfrozen\tcanary-read\t0\t0")
	l.expect("SELECT (started, ended) = (SELECT min(ts), max(ts) FROM events) FROM runs", "1")
	l.expect("SELECT kind FROM findings JOIN events USING (run_id, seq, ts)", "finding")
}
