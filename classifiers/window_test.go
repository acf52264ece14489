package classifiers

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/monitor/event"
)

// act is an event, with the truth about its process.
type act struct {
	event.Event
	owners map[join]int
}

// simulate runs processes that start, orphan their children and exit, on so few
// pids that each is used many times.
func simulate(rng *rand.Rand, events int) []act {
	type life struct {
		pid      uint32
		id, tree int
		parent   *life
	}
	var acts []act
	var living []*life
	now, first := time.Unix(1e9, 0), &life{pid: 1}
	emit := func(p *life, kind event.Kind) {
		now = now.Add(time.Duration(rng.IntN(3)) * time.Second)
		e := event.Event{
			Time: now, Kind: kind, PID: p.pid, PPID: p.parent.pid, Process: uint32(p.id + 1), Tree: uint32(p.tree + 1),
			Path: fmt.Sprint(rng.IntN(2)), Name: fmt.Sprint(rng.IntN(5)), Status: rng.IntN(4),
		}
		acts = append(acts, act{e, map[join]int{joinProcess: p.id, joinTree: p.tree}})
	}
	for len(acts) < events {
		pid := uint32(2 + rng.IntN(6))
		at := slices.IndexFunc(living, func(p *life) bool { return p.pid == pid })
		switch {
		case at < 0:
			p := &life{pid: pid, id: len(acts), tree: len(acts), parent: first}
			if len(living) > 0 && rng.IntN(3) > 0 {
				p.parent = living[rng.IntN(len(living))]
				p.tree = p.parent.tree
			}
			living = append(living, p)
			emit(p, []event.Kind{event.KindExec, event.KindOpen}[rng.IntN(2)])
		case rng.IntN(6) > 0:
			emit(living[at], event.KindOpen)
		default:
			emit(living[at], event.KindExit)
			for _, child := range living {
				if child.parent == living[at] {
					child.parent = first
				}
			}
			living = slices.Delete(living, at, at+1)
		}
	}
	return acts
}

// model is a rule for which the whole record is searched again at each event.
type model struct {
	within        time.Duration
	join          join
	per, distinct bool
	count         int
	statuses      []int // the status that each step refuses
}

func (m model) rule() string {
	keys := fmt.Sprintf("within: %s, join: %s", m.within, m.join)
	if m.per {
		keys += ", per: event.path"
	}
	every := []string{"once_per: event.seq", "max_findings: 10000"}
	if m.count == 0 {
		var steps []string
		for _, status := range m.statuses {
			steps = append(steps, fmt.Sprint("event.status != ", status))
		}
		return sequenceWith(fmt.Sprintf("{%s, steps: [%s]}", keys, strings.Join(steps, ", ")), every...)
	}
	if m.distinct {
		keys += ", distinct: event.name"
	}
	return ruleWith(append(every, fmt.Sprint("when: event.status != ", m.statuses[0]), fmt.Sprintf("threshold: {%s, count: %d}", keys, m.count))...)
}

// matches reports whether the last of the acts completes a match.
func (m model) matches(acts []act) bool {
	last := acts[len(acts)-1]
	if last.Status == m.statuses[len(m.statuses)-1] {
		return false
	}
	values, step := map[string]bool{}, 0
	for i, a := range acts {
		if last.Time.Sub(a.Time) > m.within || a.owners[m.join] != last.owners[m.join] || m.per && a.Path != last.Path || a.Status == m.statuses[step] {
			continue
		}
		switch {
		case m.distinct:
			values[a.Name] = true
		case m.count > 0:
			values[fmt.Sprint(i)] = true
		default:
			if step++; step == len(m.statuses) {
				return true
			}
		}
	}
	return m.count > 0 && len(values) >= m.count
}

func TestWindowsAgreeWithANaiveModel(t *testing.T) {
	matches := map[string]int{}
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		m := model{
			within: time.Duration(1+rng.IntN(30)) * time.Second, join: []join{joinRun, joinTree, joinProcess}[rng.IntN(3)],
			per: rng.IntN(2) == 0, statuses: []int{rng.IntN(4)},
		}
		if rng.IntN(3) > 0 {
			m.count, m.distinct = 2+rng.IntN(4), rng.IntN(2) == 0
		} else {
			for range 1 + rng.IntN(3) {
				m.statuses = append(m.statuses, rng.IntN(4))
			}
		}
		acts := simulate(rng, 200)
		var trace []event.Event
		var want, got []uint64
		for i, a := range acts {
			if trace = append(trace, a.Event); m.matches(acts[:i+1]) {
				want = append(want, uint64(i+1))
			}
		}
		for _, f := range judgeAll(t, mustLoad(t, m.rule()), trace...) {
			got = append(got, f.MatchSeq())
			var cited []act
			for _, seq := range f.Events {
				cited = append(cited, acts[seq-1])
			}
			if len(cited) != max(m.count, len(m.statuses)) || !slices.IsSorted(f.Events) || !m.matches(cited) {
				t.Fatalf("seed %d, %+v: the events %v are no match by themselves", seed, m, f.Events)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d, %+v:\ngot  %v\nwant %v", seed, m, got, want)
		}
		matches[fmt.Sprint(m.join, m.count > 0, m.distinct)] += min(1, len(want))
	}
	for shape, rules := range matches {
		if rules == 0 || len(matches) != 9 {
			t.Errorf("of %d shapes of rule, %s matched in %d trials", len(matches), shape, rules)
		}
	}
}

func TestProcessIdentity(t *testing.T) {
	for name, c := range map[string]struct {
		a, b event.Event
		want []join
	}{
		"one_process":    {event.Event{PID: 5, Process: 3, Tree: 2}, event.Event{PID: 5, Process: 3, Tree: 2}, []join{joinProcess, joinTree}},
		"pid_used_again": {event.Event{PID: 5, Process: 3, Tree: 2}, event.Event{PID: 5, Process: 4, Tree: 2}, []join{joinTree}},
		"another_step":   {event.Event{PID: 5, Process: 3, Tree: 2}, event.Event{PID: 5, Process: 4, Tree: 4}, nil},
		"only_a_pid":     {event.Event{PID: 5}, event.Event{PID: 5}, []join{joinProcess, joinTree}},
		"only_pids":      {event.Event{PID: 5}, event.Event{PID: 6}, []join{joinTree}},
		"no_process":     {event.Event{}, event.Event{}, nil},
	} {
		c.a.Path, c.b.Path = "a", "b"
		var got []join
		for _, j := range []join{joinProcess, joinTree} {
			set := mustLoad(t, sequenceWith(fmt.Sprintf(`{within: 1s, join: %s, steps: [event.path == "a", event.path == "b"]}`, j)))
			if len(judgeAll(t, set, c.a, c.b)) > 0 {
				got = append(got, j)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: joined by %v, want %v", name, got, c.want)
		}
	}
}

func TestAMildMatchDoesNotSpendAFreeze(t *testing.T) {
	set := mustLoad(t, ruleWith("action: freeze", "freeze_if: event.held", "max_findings: 1", "threshold: {count: 2, within: 1m}"))
	got := judgeAll(t, set, event.Event{}, event.Event{}, event.Event{Held: true}, event.Event{Held: true})
	want := []event.Finding{
		{Rule: "sample", Action: event.ActionAlert, Severity: event.SeverityLow, Message: "Seen.", Events: []uint64{1, 2}},
		{Rule: "sample", Action: event.ActionFreeze, Severity: event.SeverityLow, Message: "Seen.", Events: []uint64{2, 3}, Count: 2},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAFloodIsReportedAndFreezesOnlyIfAsked(t *testing.T) {
	const threshold = "threshold: {count: 2, within: 1s, per: event.pid"
	for name, c := range map[string]struct {
		rule string
		gap  time.Duration
		want string
	}{
		"threshold":     {ruleWith("action: freeze", threshold+"}"), 0, "alert at 50001, "},
		"sequence":      {sequenceWith("{within: 1s, per: event.pid, steps: ['true', event.held]}", "action: freeze"), 0, "alert at 50001, "},
		"asked":         {ruleWith("action: freeze", threshold+", on_overflow: freeze}"), 0, "freeze at 50001, "},
		"guard":         {ruleWith("action: freeze", "guard: true", threshold+"}"), 0, "freeze at 50001, "},
		"spread_thinly": {ruleWith("action: freeze", threshold+"}"), time.Millisecond, ""},
	} {
		t.Run(name, func(t *testing.T) {
			engine := mustLoad(t, c.rule).NewEngine()
			e := event.Event{Kind: event.KindOpen}
			var got string
			for e.Seq = 1; e.Seq <= maxMarks+10; e.Seq++ {
				e.PID, e.Time = uint32(e.Seq), e.Time.Add(c.gap)
				findings, err := engine.Judge(&e)
				if w := engine.rules[0].window; err != nil || max(len(w.marks), len(w.groups), len(w.owned)) > maxMarks {
					t.Fatalf("after event %d the rule has %d marks (%v)", e.Seq, len(w.marks), err)
				}
				for _, f := range findings {
					if got += fmt.Sprintf("%s at %d, ", f.Action, f.MatchSeq()); !strings.Contains(f.Message, "may have missed") {
						t.Errorf("got %+v", f)
					}
				}
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			e.PID, e.Held = e.PID-100, true
			if findings, _ := engine.Judge(&e); len(findings) != 1 || findings[0].Action != event.ActionFreeze || findings[0].Message != "Seen." {
				t.Errorf("a match with an event from before the overflow gave %+v", findings)
			}
		})
	}
}

func TestEndedProcessesDoNotFillARule(t *testing.T) {
	set := mustLoad(t, sequenceWith(`{within: 1h, join: process, per: event.path, steps: [event.kind == "open", event.kind == "connect"]}`, "action: freeze"))
	var build []event.Event
	for i := range uint32(maxMarks/2 + 1) {
		pid := 10 + i%1000
		build = append(build,
			event.Event{Kind: event.KindOpen, PID: pid, PPID: 4, Path: "a"},
			event.Event{Kind: event.KindOpen, PID: pid, PPID: 4, Path: "b"},
			event.Event{Kind: event.KindExit, PID: pid, PPID: 4})
	}
	if got := judgeAll(t, set, build...); len(got) > 0 {
		t.Errorf("got %+v", got)
	}
	set = mustLoad(t, sequenceWith(`{within: 1h, join: process, steps: [event.kind == "open", event.kind == "exit"]}`))
	if got := judgeAll(t, set, build[:3]...); len(got) != 1 {
		t.Errorf("a sequence that ends with the exit gave %+v", got)
	}
}
