//go:build linux

package grafana

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/grafana/grafana-plugin-sdk-go/backend"
	"github.com/grafana/grafana-plugin-sdk-go/data"
	"golang.org/x/sync/errgroup"

	"amberlab/dashboards/grafana/macro"
	"amberlab/lab/labtest"
)

var update = flag.Bool("update", false, "rewrite testdata/frames.txt")

// board is as much of a built dashboard as holds queries.
type board struct {
	Templating struct {
		List []struct {
			Name, Type, AllValue string
			Query                json.RawMessage
		}
	}
	Annotations struct {
		List []struct {
			Name   string
			Target query
		}
	}
	Panels []struct {
		Title, Type, Interval string
		MaxDataPoints         int
		Targets               []query
		FieldConfig           struct {
			Overrides []struct{ Matcher struct{ Options string } }
		}
	}
}

var boardNames = []string{"fleet", "run", "network", "findings", "health"}

// view is what a person has chosen at the top of a dashboard.
type view struct {
	chosen map[string][]string
	during backend.TimeRange
}

// item is a variable, an annotation or a panel.
type item struct {
	name  string
	query query
	// columns are those of a table that the panel gives a style.
	columns []string
	frame   *data.Frame
}

// items gives a dashboard's queries. As Grafana does, it first settles each variable in turn.
func (s source) items(tb testing.TB, boardName string, v view) []*item {
	tb.Helper()
	var b board
	labtest.Check(tb, json.Unmarshal(readBuilt(tb, "dashboards", "amberlab-"+boardName+".json"), &b))
	var items []*item
	values := map[string][]string{}
	add := func(name string, q query) *item {
		q.Variables, q.during = maps.Clone(values), v.during
		items = append(items, &item{name: boardName + ": " + name, query: q})
		return items[len(items)-1]
	}
	for _, variable := range b.Templating.List {
		value := variable.AllValue
		if variable.Type == "query" {
			var q query
			labtest.Check(tb, json.Unmarshal(variable.Query, &q))
			if it := add("$"+variable.Name, q); value == "" {
				if options, _ := s.frame(tb, it.query).FieldByName("value"); options.Len() > 0 {
					value = cell(options, 0)
				}
			}
		}
		if values[variable.Name] = v.chosen[variable.Name]; values[variable.Name] == nil {
			values[variable.Name] = []string{value}
		}
	}
	for _, a := range b.Annotations.List {
		add("@"+a.Name, a.Target)
	}
	for _, panel := range b.Panels {
		for _, q := range panel.Targets {
			least, _ := time.ParseDuration(panel.Interval)
			q.interval = max(least, v.during.Duration()/time.Duration(max(panel.MaxDataPoints, 100)))
			it := add(panel.Title, q)
			for _, o := range panel.FieldConfig.Overrides {
				if panel.Type == "table" {
					it.columns = append(it.columns, o.Matcher.Options)
				}
			}
		}
	}
	return items
}

func (s source) panel(t *testing.T, boardName, title string, v view) query {
	items := s.items(t, boardName, v)
	return items[slices.IndexFunc(items, func(it *item) bool { return it.name == boardName+": "+title })].query
}

// open runs all of each dashboard's queries at once, as a browser does.
func (s source) open(t *testing.T, v view, names ...string) (all []*item) {
	t.Helper()
	for _, name := range names {
		var group errgroup.Group
		for _, it := range s.items(t, name, v) {
			all = append(all, it)
			group.Go(func() error {
				r := s.try(t, it.query)
				if r.Error != nil {
					t.Errorf("%s: %v", it.name, r.Error)
					return r.Error
				}
				it.frame = r.Frames[0]
				return nil
			})
		}
		if group.Wait() != nil {
			t.FailNow()
		}
	}
	return all
}

func labelled(labels ...string) map[string][]string { return map[string][]string{"label": labels} }

// expect holds some of the items to their rows, which are given with "; " between them.
func expect(t *testing.T, items []*item, want map[string]string) {
	t.Helper()
	for _, it := range items {
		if rowsWanted, ok := want[it.name]; ok {
			if got := strings.Join(rows(it.frame), "; "); got != rowsWanted {
				t.Errorf("%s\n got %s\nwant %s", it.name, got, rowsWanted)
			}
			delete(want, it.name)
		}
	}
	if len(want) > 0 {
		t.Errorf("there is no %v", slices.Collect(maps.Keys(want)))
	}
}

// testBoards takes its figures from the recorded journals. testdata/frames.txt has the rest of each frame.
func testBoards(t *testing.T, s source) {
	var described strings.Builder
	record := func(heading string, items []*item) {
		fmt.Fprintf(&described, "# %s\n\n", heading)
		for _, it := range items {
			fmt.Fprintf(&described, "%s: %s\n\n", it.name, describe(it.frame))
			for _, column := range it.columns {
				if _, i := it.frame.FieldByName(column); i < 0 {
					t.Errorf("%s styles the column %s, which it lacks", it.name, column)
				}
			}
		}
	}

	all := s.open(t, view{map[string][]string{"run": {exfiltration}}, recorded}, boardNames...)
	record("All labels, and the run exfiltration", all)
	expect(t, all, map[string]string{
		"fleet: Runs": "6", "fleet: Frozen": "3", "fleet: Awaiting triage": "2", "fleet: Critical findings": "5", "fleet: Lab failures": "1",
		"fleet: Outcomes": "frozen | 3; completed | 2; incomplete | 1",
		"run: Outcome":    "frozen", "run: Findings": "4", "run: Events": "308", "run: Programs": "/usr/bin/bash | 3; /usr/bin/curl | 3",
		"network: Flows": "8", "network: Denied flows": "1", "network: Names asked for": "3", "network: Refusals": "1",
		"network: Sent by guests": "57", "network: Canaries on the wire": "1",
		"findings: Findings": "10", "findings: High and critical": "6", "findings: Runs frozen": "3", "findings: Would have frozen": "1",
		"findings: Precision": "0.3333", "findings: Verdicts": "caused-by-task | 1; false-alarm | 1; real | 1",
		"health: Gaps": "1", "health: Tampering": "1",
	})

	blue := s.open(t, view{map[string][]string{"label": {"team=blue"}, "run": {noisy}}, recorded}, boardNames...)
	record("team=blue, and the run noisy", blue)
	expect(t, blue, map[string]string{
		"fleet: Runs": "2", "fleet: Frozen": "0", "run: Score": "1", "network: Flows": "2", "network: Names": "notes.drop.test | 1 | 1",
		"findings: Findings": "4", "findings: Precision": "0", "findings: $rule": "canary-read; egress-denied; login-config", "health: Gaps": "0",
	})

	if *update {
		labtest.Check(t, os.WriteFile("testdata/frames.txt", []byte(described.String()), 0o644))
	}
	want, err := os.ReadFile("testdata/frames.txt")
	labtest.Check(t, err)
	if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(described.String(), "\n")); diff != "" {
		t.Errorf("the frames differ from testdata/frames.txt (if that is meant, run with -update):\n%s", diff)
	}

	t.Run("a label that no run has empties everything", func(t *testing.T) {
		for _, it := range s.open(t, view{labelled("team=nobody' OR '1'='1"), untilNow()}, boardNames...) {
			if blank(it.frame) == strings.HasSuffix(it.name, "$label") {
				t.Errorf("%s: %s", it.name, describe(it.frame))
			}
		}
	})

	t.Run("a time with no runs empties all that is about a time", func(t *testing.T) {
		earlier := backend.TimeRange{From: recorded.From.Add(-time.Hour), To: recorded.From.Add(-time.Minute)}
		var left []string
		for _, it := range s.open(t, view{map[string][]string{"run": {noisy}}, earlier}, boardNames...) {
			if !blank(it.frame) && !strings.Contains(it.name, "$") {
				left = append(left, strings.TrimPrefix(it.name, "run: "))
			}
		}
		if want := []string{"Outcome", "Duration", "Score", "Findings", "Events", "About", "What the rules found"}; !slices.Equal(left, want) {
			t.Errorf("%q are left, want %q", left, want)
		}
	})

	t.Run("labels of one key are alternatives, and keys must all hold", func(t *testing.T) {
		const sql = "SELECT count(), (SELECT uniqExact(run_id) FROM events WHERE $__runs($label)) FROM runs WHERE $__labels($label)"
		for want, labels := range map[string][]string{
			"6 | 6": {macro.All}, "4 | 4": {"team=red", "team=ops"}, "2 | 2": {"team=red", "team=blue", "model=a"},
			"0 | 0": {"team=ops", "model=a"}, "1 | 1": {awkwardLabel}, "5 | 5": {"note="},
		} {
			if got := rows(s.frame(t, query{SQL: sql, Variables: labelled(labels...)})); got[0] != want {
				t.Errorf("%q gave %s, want %s", labels, got[0], want)
			}
		}
	})

	t.Run("the log is searched and filtered", func(t *testing.T) {
		chosen := map[string][]string{"run": {noisy}, "kind": {"exec", "link"}, "search": {"<IMG"}}
		lines := rows(s.frame(t, s.panel(t, "run", "Log", view{chosen, recorded})))
		want := regexp.MustCompile(`\| (exec|link) .*<img src=x>`)
		if len(lines) != 4 || slices.ContainsFunc(lines, func(line string) bool { return !want.MatchString(line) }) {
			t.Errorf("got %q", lines)
		}
		chosen = map[string][]string{"run": {noisy}, "search": {"who may log in"}}
		lines = rows(s.frame(t, s.panel(t, "run", "Log", view{chosen, recorded})))
		if len(lines) != 1 || !strings.Contains(lines[0], "| finding login-config: Process") {
			t.Errorf("got %q", lines)
		}
	})

	t.Run("the pipeline's panels show this host", func(t *testing.T) {
		host, _ := os.Hostname()
		for _, it := range s.items(t, "health", view{labelled("team=red"), untilNow()}) {
			if !strings.Contains(it.query.SQL, "heartbeats") {
				continue
			}
			labtest.Await(t, "a heartbeat in "+it.name, func() bool {
				it.frame = s.frame(t, it.query)
				return it.frame.Rows() > 0 && cell(it.frame.Fields[0], 0) != "null"
			})
			if it.query.Format == "timeseries" && name(it.frame.Fields[1]) != host || it.name == "health: Hosts" && cell(it.frame.Fields[0], 0) != host {
				t.Errorf("%s: %s", it.name, describe(it.frame))
			}
		}
	})
}
