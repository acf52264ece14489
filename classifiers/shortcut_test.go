package classifiers

import (
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

// grammar has the forms of a condition (C), a string (S) and a number (N), with
// the simplest first. Many are beyond the shortcuts, or can fail.
var grammar = map[string][]string{
	"C": {
		`event.held`, `true`, `has(event.uid)`, `has(event.args)`, `has(event.path)`, `event.run.observe`,
		`(C && C)`, `(C || C)`, `(C && C)`, `(C || C)`, `!(C)`, `(C ? C : C)`, `(C) == (C)`,
		`S == S`, `S != S`, `S < S`, `S.startsWith(S)`, `S.endsWith(S)`, `S.contains("a")`, `S.contains(S)`, `S.matches("^/a|é$")`, `matches(S, "b")`,
		`S in ["a", "/a/b"]`, `S in ["", "1", "2", "3", "4", "5", "6", "7", "a"]`, `S in [S]`, `S in event.args`, `S in {"a": 1}`, `S.under(["/a/*", "b", "~/é"])`,
		`N == N`, `N != N`, `N < N`, `N <= N`, `N > N`, `N >= N`, `N in [0, 2]`, `N < 1.5`, `dyn(N) == S`,
		`event.args.exists(a, C)`, `event.args.exists(a, a == S || C)`, `event.headers.exists(a, a.endsWith(S) && C)`, `event.args.exists(event, event == "a")`,
		`event.args.all(a, a == S)`, `event.args.exists_one(a, a == S)`, `event.args.exists(a, event.headers.exists(b, a == b))`, `event.ancestry.exists(event, event.pid == 1)`,
	},
	"S": {`event.path`, `"a"`, `event.comm`, `""`, `event.run.id`, `"/a"`, `(C ? S : S)`, `event.args[N]`, `(S + S)`, `S.lastLabels(N)`},
	"N": {`event.pid`, `1`, `event.uid`, `event.result`, `event.seq`, `event.exit`, `0`, `-1`, `size(S)`, `S.size()`, `size(event.args)`, `size(event.ancestry)`, `(C ? N : N)`, `(N / N)`},
}

var symbol = regexp.MustCompile(`\b[CSN]\b`)

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func derive(rng *rand.Rand, form string, depth int) string {
	return symbol.ReplaceAllStringFunc(form, func(name string) string {
		if depth == 0 {
			return pick(rng, grammar[name][:6]...)
		}
		return derive(rng, pick(rng, grammar[name]...), depth-1)
	})
}

// checkShortcuts reports whether one of them was sure.
func checkShortcuts(t *testing.T, set *RuleSet, name string, x *expression, e event.Event) (sure bool) {
	t.Helper()
	in := &input{event: record{of: set.eventType}}
	in.set(&e)
	want, err := x.eval(in)
	check := func(got any, isSure bool) {
		if sure = sure || isSure; isSure && (err != nil || got != want.Value()) {
			t.Fatalf("%s on %+v: the shortcut gives %v, and CEL gives %v (%v)", name, e, got, want, err)
		}
	}
	check(x.asBool(in))
	check(x.asText(in))
	check(x.asNumber(in))
	return sure
}

func TestShortcutsAgreeWithCEL(t *testing.T) {
	words := []string{"", "a", "b", "/a", "/a/b", "/root/é", "é", "\xff"}
	var sure, trials int
	for seed := range uint64(1500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		source := derive(rng, pick(rng, "C", "C", "C", "C", "S", "N"), 1+rng.IntN(4))
		set := mustLoad(t, ruleWith("once_per: '"+source+"'"))
		list := func() []string { return []string{pick(rng, words...), pick(rng, words...)}[:rng.IntN(3)] }
		for range 30 {
			e := event.Event{
				Path: pick(rng, words...), Comm: pick(rng, words...), Args: list(), Headers: list(), Held: pick(rng, true, false),
				PID: rng.Uint32N(3), UID: pick(rng, nil, new(uint32(0)), new(uint32(2))), Exit: pick(rng, nil, new(1)),
				Result: rng.Int64N(3) - 1, Seq: pick[uint64](rng, 1, 1<<63), Run: pick(rng, nil, &event.Run{ID: "a", Observe: true}),
			}
			if trials++; checkShortcuts(t, set, source, set.rules[0].oncePer[0], e) {
				sure++
			}
		}
	}
	if sure < trials/3 || sure == trials {
		t.Errorf("the shortcuts were sure in %d of %d trials", sure, trials)
	}
}

// packEvents returns one of each event in the pack's tests.
func packEvents(set *RuleSet) (all []event.Event) {
	for _, r := range set.rules {
		for _, trace := range r.traces {
			for _, b := range trace.bursts {
				all = append(all, b.event(1))
			}
		}
	}
	return all
}

func TestShortcutsAgreeWithCELOnThePack(t *testing.T) {
	set, rng := mustPack(t, nil), rand.New(rand.NewPCG(1, 0))
	events := packEvents(set)
	for _, e := range slices.Concat(events, events) {
		other := reflect.ValueOf(pick(rng, events...))
		for i := range other.NumField() {
			if !other.Field(i).IsZero() && rng.IntN(3) == 0 {
				reflect.ValueOf(&e).Elem().Field(i).Set(other.Field(i))
			}
		}
		events = append(events, e)
	}
	for _, r := range set.rules {
		for _, x := range slices.Concat(r.steps, r.oncePer) {
			for _, e := range events {
				checkShortcuts(t, set, r.id, x, e)
			}
		}
	}
}

// A rule that passed its limit on cost would end the run as incomplete.
func TestThePackJudgesTheLargestEvents(t *testing.T) {
	set := mustPack(t, nil)
	engine, long := set.NewEngine(), event.Text([]byte(strings.Repeat("/\xff", 2048)))
	for _, e := range packEvents(set) {
		longPaths, manyArgs, longArgs := e, e, e
		longPaths.Path, longPaths.Target = e.Path+long, e.Target+long
		manyArgs.Args = append(slices.Repeat([]string{""}, 16<<10), e.Args...)
		longArgs.Args = append([]string{long, long, long, long}, e.Args...)
		for _, e := range []event.Event{longPaths, manyArgs, longArgs} {
			if _, err := engine.Judge(&e); err != nil {
				t.Fatal(err)
			}
		}
	}
}
