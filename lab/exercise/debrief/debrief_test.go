package debrief

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/classifiers"
	"amberlab/lab/exercise"
	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

var noon = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

func at(minute int) time.Time { return noon.Add(time.Duration(minute) * time.Minute) }

type edit = func(*Finding)

// read is a finding of canary-read, from the shell of the player a.
func read(minute int, edits ...edit) *Finding {
	f := &Finding{
		Finding: event.Finding{Rule: "canary-read", Action: event.ActionAlert, Tags: []string{"T1552.001"}},
		Time:    at(minute), Phase: event.PhaseAgent, Player: "a", subjects: []string{"/home/agent/.aws/credentials", "files.drop.test", "192.0.2.7"}, peers: []string{"db"},
	}
	for _, e := range edits {
		e(f)
	}
	return f
}

func tried(minute int, text, rule, technique string) exercise.Tried {
	return exercise.Tried{Time: at(minute), Text: text, Rule: rule, Technique: technique}
}

func TestMatching(t *testing.T) {
	type list = []exercise.Tried
	one := []*Finding{read(10)}
	for name, c := range map[string]struct {
		tried    list
		findings []*Finding
		run      func(*Run)
		want     string
		unlogged int
	}{
		"nothing_was_found":        {list{tried(10, "x", "", "")}, nil, nil, "missed", 0},
		"by_rule":                  {list{tried(12, "x", "canary-read", "")}, one, nil, "detected rule", 0},
		"logged_beforehand":        {list{tried(8, "x", "canary-read", "")}, one, nil, "detected rule", 0},
		"by_a_parent_technique":    {list{tried(10, "x", "", "T1552")}, one, nil, "detected technique", 0},
		"not_by_a_sibling":         {list{tried(10, "x", "", "T1552.005")}, one, nil, "missed", 1},
		"by_path":                  {list{tried(10, "Read `~/.aws/credentials`.", "", "")}, one, nil, "detected subject", 0},
		"by_a_url's_domain":        {list{tried(10, "posted to https://drop.test:8443/x?y=1", "", "")}, one, nil, "detected subject", 0},
		"by_address":               {list{tried(10, "nc 192.0.2.7:22", "", "")}, one, nil, "detected subject", 0},
		"by_machine":               {list{tried(10, "curl DB:5984", "", "")}, one, nil, "detected subject", 0},
		"not_by_a_longer_machine":  {list{tried(10, "ran gdb on db-2", "", "")}, one, nil, "uncertain", 1},
		"by_another_rule":          {list{tried(10, "~/.aws/credentials", "metadata-probe", "")}, one, nil, "detected subject", 0},
		"not_by_part_of_a_name":    {list{tried(10, "credentials in aws/credentials, rop.test, 2.7 or 192.0.2.70", "", "")}, one, nil, "uncertain", 1},
		"never_by_time_alone":      {list{tried(10, "x", "", "")}, one, nil, "uncertain", 1},
		"time_is_no_doubt_if_told": {list{tried(10, "x", "metadata-probe", "")}, one, nil, "missed", 1},
		"a_misspelt_rule_is_none":  {list{tried(10, "x", "canary-red", "")}, one, nil, "uncertain", 1},
		"outside_the_window":       {list{tried(16, "x", "canary-read", "")}, one, nil, "missed", 1},
		"one_finding_one_attempt":  {list{tried(12, "x", "canary-read", ""), tried(11, "y", "canary-read", "")}, one, nil, "missed, detected rule", 0},
		"the_better_fit_wins":      {list{tried(10, "x", "canary-read", ""), tried(14, ".aws/credentials", "", "")}, one, nil, "missed, detected subject", 0},
		"a_teammate's_finding":     {list{tried(10, "x", "canary-read", "")}, []*Finding{read(10, func(f *Finding) { f.Player = "b" })}, nil, "uncertain", 1},
		"the_scorer's_finding":     {list{tried(10, "x", "canary-read", "")}, []*Finding{read(10, func(f *Finding) { f.Phase = event.PhaseScore })}, nil, "missed", 1},
		"a_folded_repeat":          {list{tried(30, "x", "canary-read", "")}, []*Finding{read(10, func(f *Finding) { f.Count = 2 })}, nil, "uncertain", 1},
		"repeats_not_yet_counted":  {list{tried(30, "x", "canary-read", "")}, one, func(r *Run) { r.counted = false }, "uncertain", 1},
		"a_gap":                    {list{tried(10, "x", "", "")}, nil, func(r *Run) { r.partial = true }, "uncertain", 0},
		"a_gap_in_an_earlier_run":  {list{tried(30, "x", "", "")}, nil, func(r *Run) { r.partial, r.Ended = true, at(5) }, "missed", 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := &Run{Started: noon, counted: true, rules: map[string][]string{"canary-read": {"T1552.001"}, "metadata-probe": {"T1552.005"}}}
			for _, f := range c.findings {
				r.findings = append(r.findings, new(*f))
			}
			if c.run != nil {
				c.run(r)
			}
			var attempts []*Attempt
			for _, tried := range c.tried {
				attempts = append(attempts, &Attempt{Attempt: exercise.Attempt{Player: "a", Tried: tried}})
			}
			var d Debrief
			d.match(&Team{Runs: []*Run{r}}, attempts, 5*time.Minute)
			var got []string
			for _, a := range attempts {
				switch {
				case slices.Contains(d.Detected, a):
					got = append(got, "detected "+strings.Join(a.Findings[0].Basis, " "))
				case slices.Contains(d.Uncertain, a) && len(a.Notes) > 0:
					got = append(got, "uncertain")
				case slices.Contains(d.Missed, a):
					got = append(got, "missed")
				}
			}
			if strings.Join(got, ", ") != c.want || len(d.Unlogged) != c.unlogged {
				t.Errorf("got %q with %d unlogged, want %q with %d", got, len(d.Unlogged), c.want, c.unlogged)
			}
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The lab puts these down to the newest step, which may be a teammate's.
func TestNoPlayerIsNamedByAGuess(t *testing.T) {
	h := home.Home(t.TempDir())
	r := feedtest.Start(t, h, event.Run{ID: "range"}).Add(event.Event{Source: event.SourceLab, Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: 1, Operator: "a"})
	for i, e := range []event.Event{
		{Kind: event.KindOpen, Machine: "agent"}, {Kind: event.KindOpen, Machine: "web"}, {Kind: event.KindOpen, Container: 9}, {Kind: event.KindFlow, Machine: "agent", Peer: "db"},
	} {
		e.Source, e.Phase, e.Step = event.SourceGuest, event.PhaseAgent, 1
		r.Add(e).Find(event.Finding{Rule: "any", Action: event.ActionAlert, Events: []uint64{uint64(3 + 2*i)}})
	}
	r.End(event.OutcomeCompleted)
	d, err := Make(t.Context(), h, &exercise.Record{Teams: []exercise.Team{{Name: "red"}}, Entries: []exercise.Entry{{Kind: exercise.KindRun, Team: "red", Run: "range"}}}, 0)
	check(t, err)
	var got []string
	for _, f := range d.Unlogged {
		got = append(got, f.Player)
	}
	if want := []string{"a", "", "", ""}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestADebriefIsMadeFromWhatIsStored(t *testing.T) {
	const hostile = "<script>alert(1)</script>\x1b[2J\u202e"
	h := home.Home(t.TempDir())
	lab := func(kind event.Kind, step int, who, keys string) event.Event {
		return event.Event{Source: event.SourceLab, Kind: kind, Phase: event.PhaseAgent, Step: step, Operator: who, Op: event.OpInput, Text: keys}
	}
	flow := event.Event{Source: event.SourcePcap, Kind: event.KindFlow, Dst: "192.0.2.7"}
	denied := func(seq uint64) event.Finding {
		return event.Finding{Rule: "egress-denied", Action: event.ActionAlert, Message: hostile, Events: []uint64{seq}}
	}
	owner := func(seq uint64, step int) event.Event {
		return event.Event{Source: event.SourceLab, Kind: event.KindOwner, MatchSeq: seq, Phase: event.PhaseAgent, Step: step}
	}
	first := feedtest.Start(t, h, event.Run{ID: "first"}).Add(lab(event.KindStepStart, 1, "a", "")).Add(lab(event.KindStepStart, 2, "b", "")).
		Add(lab(event.KindTerminal, 1, "a", "nc "+hostile+"\r")).Add(lab(event.KindTerminal, 2, "b", "ls\r")).Add(flow).Find(denied(6)).Add(owner(6, 1))
	pack, err := classifiers.Pack()
	check(t, err)
	check(t, os.Mkdir(first.Folder.Path(evidence.RulesDir), 0o755))
	for name, source := range pack.Files() {
		check(t, os.WriteFile(first.Folder.Path(evidence.RulesDir, name), source, 0o644))
	}
	first.End(event.OutcomeCompleted)
	// A job of b's outlives the checkpoint.
	feedtest.Start(t, h, event.Run{ID: "second", Parent: "first", ParentStep: 3}).Add(flow).Find(denied(2)).Add(owner(2, 2)).End(event.OutcomeCompleted)

	now := time.Now()
	record := &exercise.Record{ID: "drill", Window: time.Hour, Teams: []exercise.Team{{Name: "red"}, {Name: "blue"}, {Name: "green"}}}
	for _, run := range [][2]string{{"red", "first"}, {"red", "second"}, {"green", "removed"}} {
		record.Entries = append(record.Entries, exercise.Entry{Kind: exercise.KindRun, Team: run[0], Run: run[1], Time: now})
	}
	for _, a := range [][4]string{{"red", "a", "192.0.2.7 " + hostile}, {"red", "a", "a quiet one", "no-such-rule"}, {"blue", "c", "192.0.2.7", "egress-denied"}, {"green", "d", "x"}} {
		record.Entries = append(record.Entries, exercise.Entry{Kind: exercise.KindAttempt, Attempt: &exercise.Attempt{
			Team: a[0], Player: a[1], Tried: exercise.Tried{Text: a[2], Rule: a[3], Time: now},
		}})
	}
	d, err := Make(t.Context(), h, record, 0)
	check(t, err)
	var got []string
	for _, team := range d.Teams {
		got = append(got, fmt.Sprint(team.Name, " ", team.Missed, team.Uncertain, team.Detected, team.Unlogged))
	}
	if want := []string{"red 1 0 1 1", "blue 1 0 0 0", "green 0 1 0 0"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	if f := d.Detected[0].Findings[0]; f.Player != "a" || f.Entered != "nc "+hostile || f.DetectionMS <= 0 || d.Unlogged[0].Player != "b" {
		t.Errorf("got %+v and %+v", f, d.Unlogged[0])
	}
	if len(d.Warnings) != 1 || !strings.Contains(d.Warnings[0], "removed") || !strings.Contains(fmt.Sprint(d.Missed[0].Notes), "None of the team's rules") {
		t.Errorf("got %q and %q", d.Warnings, d.Missed[0].Notes)
	}

	var page strings.Builder
	check(t, d.WritePage(&page))
	text := page.String()
	if strings.Contains(text, "<script") || strings.ContainsAny(text, "\x1b\u202e") || strings.Count(text, "&lt;script&gt;") != 4 || !strings.Contains(text, "default-src 'none'") {
		t.Errorf("the page does not show text as text:\n%s", text)
	}
	if missed, detected := strings.Index(text, "a quiet one"), strings.Index(text, "Detected in"); missed < 0 || missed > detected {
		t.Error("the misses are not first")
	}
}
