package classifiers

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

const sampleRule = `version: 1
rules:
  - id: sample
    severity: low
    action: alert
    when: "true"
    message: Seen.
    reason: A test.
    blind_spots: None.
`

// ruleWith returns sampleRule with these "key: value" lines set, or added at its end.
func ruleWith(lines ...string) string {
	text := sampleRule
	for _, line := range lines {
		key, _, _ := strings.Cut(line, ":")
		if old := regexp.MustCompile(`\b` + key + `: .*`).FindString(text); old != "" {
			text = strings.Replace(text, old, line, 1)
		} else {
			text += "    " + line + "\n"
		}
	}
	return text
}

// sequenceWith is ruleWith for a rule that has a sequence in place of its condition.
func sequenceWith(sequence string, lines ...string) string {
	return strings.Replace(ruleWith(lines...), `when: "true"`, "sequence: "+sequence, 1)
}

// tripwireWith is ruleWith for a rule that has a tripwire in place of its condition.
func tripwireWith(tripwire string, lines ...string) string {
	return strings.Replace(ruleWith(lines...), `when: "true"`, "tripwire: "+tripwire, 1)
}

func mustLoad(t *testing.T, text string) *RuleSet {
	t.Helper()
	set, err := Load(map[string][]byte{"r.yaml": []byte(text)})
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// macroChain has each macro use the one before it, whose name stands for %[1]s.
func macroChain(link string) string {
	text := "macros: {m0: event.held"
	for i := range 100 {
		text += fmt.Sprintf(", m%d: %q", i+1, fmt.Sprintf(link, fmt.Sprint("macros.m", i)))
	}
	return text + "}"
}

func TestLoadRefuses(t *testing.T) {
	without := func(line string) string { return regexp.MustCompile(` *`+line+`.*\n`).ReplaceAllString(sampleRule, "") }
	for _, c := range []struct {
		name, in      string
		line          int
		cause, remedy string
	}{
		{"no_version", without("version"), 1, "no version", "version: 1"},
		{"newer_version", "novel: 1\nversion: 2\n", 2, "version 2 is newer", "upgrade"},
		{"no_rules", "version: 1\nrules: []\n", 2, "no rules", "add one"},
		{"rule_is_text", "version: 1\nrules: [x]\n", 2, "must be a map", "key: value"},
		{"unknown_key", ruleWith("once-per: event.pid"), 10, "unknown key", `"once_per"?`},
		{"no_reason", without("reason"), 3, "no reason", "add it"},
		{"no_blind_spots", ruleWith("blind_spots: []"), 9, "empty", "misses"},
		{"bad_id", ruleWith("id: My Rule"), 3, "id", "lower-case"},
		{"same_id", sampleRule + strings.SplitN(sampleRule, "\n", 3)[2], 10, "already defined at r.yaml:3", "own id"},
		{"bad_severity", ruleWith("severity: hihg"), 4, "hihg", `"high"?`},
		{"deny", ruleWith("action: deny"), 5, "too late to deny", "tripwire"},
		{"action_that_denies", sampleRule + "actions: {sample: deny}", 10, "too late to deny", "tripwire"},
		{"tripwire_and_when", ruleWith("tripwire: {paths: /a}"), 6, "cannot go with tripwire", "remove"},
		{"scoped_tripwire", tripwireWith("{paths: /a}", "scoped: true"), 10, "cannot go with tripwire", "remove"},
		{"tripwire_with_freeze_if", tripwireWith("{paths: /a}", "freeze_if: event.held"), 10, "cannot go with tripwire", "remove"},
		{"exception_to_the_kernel", tripwireWith("{paths: /a}") + "exceptions: [{rule: sample, when: true, reason: No.}]", 10, "no exceptions", "narrow"},
		{"empty_tripwire", tripwireWith("{paths: []}"), 6, "empty", "paths or syscalls"},
		{"paths_and_syscalls", tripwireWith("{paths: /a, syscalls: bpf}"), 6, "cannot go with syscalls", "own"},
		{"bad_access", tripwireWith("{paths: /a, access: rw}"), 6, `"rw"`, "read, write or any"},
		{"relative_path", tripwireWith("{paths: tests}"), 6, "not absolute", "in full"},
		{"wildcard_path", sampleRule + "read_only: [/a/*.py]", 10, "wildcard", "folder"},
		{"paths_with_no_brackets", sampleRule + "read_only: /a, /b", 10, "several", "list"},
		{"unclean_path", sampleRule + "read_only: [/a/../b]", 10, "shortest form", `"/b"`},
		{"deep_path", sampleRule + "read_only: " + strings.Repeat("/a", 16), 10, "15 names", "above"},
		{"long_name", sampleRule + "read_only: /" + strings.Repeat("a", 63), 10, "62 bytes", "above"},
		{"misspelt_syscall", sampleRule + "forbidden_syscalls: [ptarce]", 10, "no system call", `"ptrace"?`},
		{"numbered_syscall", sampleRule + "forbidden_syscalls: [101]", 10, "no system call", "man 2 syscalls"},
		{"shorthand_id_taken", ruleWith("id: read-only") + "read_only: /a", 10, "already defined at r.yaml:3", "another id"},
		{"computed_places", ruleWith("when: event.path.under([event.comm])"), 6, "strings in quotes", "correct"},
		{"bad_place", ruleWith("when: event.path.under(['/a/**'])"), 6, "within a name", "correct"},
		{"until_with_no_distinct", ruleWith("threshold: {count: 2, within: 1m, until: event.held}"), 10, "until", "add distinct"},
		{"bad_guard", ruleWith("guard: maybe"), 10, "maybe", "true or false"},
		{"no_findings", ruleWith("max_findings: 0"), 10, "max_findings", "1 to 10000"},
		{"syntax", ruleWith("when: event.pid =="), 6, "Syntax error", "correct"},
		{"unknown_field", ruleWith("when: event.dstport == 1"), 6, "dstport", `"dst_port"?`},
		{"bare_field", ruleWith("when: held"), 6, "undeclared", "event.NAME"},
		{"wrong_type", ruleWith(`when: event.pid == "1"`), 6, "overload", "types"},
		{"not_a_condition", ruleWith("when: event.path"), 6, "gives string", "compare"},
		{"unchecked_condition", ruleWith("when: dyn(event.path)"), 6, "gives dyn", "compare"},
		{"line_in_block", ruleWith("when: |\n      event.held &&\n      event.nope"), 8, "nope", ""},
		{"bad_regex", ruleWith(`when: event.path.matches("(")`), 6, "matches", "correct"},
		{"too_long", ruleWith("when: " + strings.Repeat("true && ", 600) + "true"), 6, "limit", "smaller"},
		{"map_order", ruleWith(`when: event.run.labels.map(k, k)[0] == "a"`), 6, "no fixed order", ""},
		{"time_zone", ruleWith(`when: event.ts.getHours("Local") == 1`), 6, "time zone", ""},
		{"unknown_kind", ruleWith(`when: event.kind == "exce"`), 6, `no event has the kind "exce"`, `"exec"?`},
		{"yields_to_itself", ruleWith("yields_to: sample"), 10, "no earlier rule", "move"},
		{"count_with_key", ruleWith("once_per: event.pid", "count: true"), 11, "once in a run", "remove"},
		{"unknown_cause", ruleWith(`when: event.cause != "" && event.cause == "provider_tool"`), 6, `the cause "provider_tool"`, `"provider-tool"?`},
		{"unknown_verdict", ruleWith(`when: event.verdict == "allow"`), 6, `the verdict "allow"`, `"allowed"?`},
		{"kind_on_the_right", ruleWith(`when: event.held && "Canary" != event.kind`), 6, `"Canary"`, `"canary"?`},
		{"kind_in_list", ruleWith("when: |\n      event.kind in ['exec',\n        'conect']"), 8, `"conect"`, `"connect"?`},
		{"unknown_source", ruleWith(`freeze_if: event.source == "ebpf"`), 10, `source "ebpf"`, "guest, pcap, gateway, host or lab"},
		{"bad_freeze_if", ruleWith("freeze_if: event.pid"), 10, "gives int", "compare"},
		{"list_as_key", ruleWith("once_per: event.args"), 10, "list(string)", "pick one"},
		{"open_braces", ruleWith("message: Saw {{event.pid"), 7, "does not close", "}}"},
		{"scoped_guard", ruleWith("guard: true", "scoped: true"), 11, "whatever the scope", "remove"},
		{"action_of_a_guard", ruleWith("guard: true") + "actions: {sample: log}", 11, "guards the lab", "remove"},
		{"action_of_nothing", sampleRule + "actions: {smaple: log}", 10, "unknown rule", `"sample"?`},
		{"unknown_action", sampleRule + "actions: {sample: stop}", 10, `"stop"`, "log, alert, deny or freeze"},
		{"inside_a_range", sampleRule + "scope: {hosts: 192.0.2.5/24}", 10, "start of a range", "192.0.2.0/24"},
		{"test_of_no_sort", ruleWith("tests: [{name: a}]"), 10, "either fires or near_miss", "one of the two"},
		{"test_with_no_events", ruleWith("tests: [{fires: []}]"), 10, "0 events", "1 to 100000"},
		{"test_field", ruleWith("tests: [{fires: {kind: flow, dstport: 1}}]"), 10, "dstport", `"dst_port"?`},
		{"test_kind", ruleWith("tests: [{fires: {kind: exce}}]"), 10, "exce", `"exec"?`},
		{"test_time", ruleWith("tests: [{fires: {kind: exec, ts: 5}}]"), 10, "ts follows", "wait"},
		{"test_overflow", ruleWith(`tests: [{fires: {kind: flow, dst_port: "{{n}}", repeat: 70000}}]`), 10, "dst_port", "uint16"},
		{"bad_tag", ruleWith("tags: [scanning]"), 10, "not an ATT&CK or ATLAS id", "T1046"},
		{"no_window", ruleWith("threshold: {count: 5}"), 10, "no within", "1m"},
		{"threshold_of_one", ruleWith("threshold: {count: 1, within: 1m}"), 10, "count", "2 to 1000"},
		{"bad_window", ruleWith("threshold: {count: 2, within: soon}"), 10, "not a duration", "90s"},
		{"bad_join", ruleWith("threshold: {count: 2, within: 1m, join: pid}"), 10, "pid", "run, tree or process"},
		{"join_with_no_process", ruleWith(`when: event.kind == "flow"`, "threshold: {count: 2, within: 1m, join: tree}"), 6, "name no process", "join: run"},
		{"sequence_and_when", ruleWith("sequence: {within: 1m, steps: [true, true]}"), 6, "cannot go with sequence", "remove"},
		{"one_step", without("when") + "    sequence: {within: 1m, steps: [true]}", 9, "1 steps", "2 to 8"},
		{"bad_step", without("when") + "    sequence:\n      within: 1m\n      steps:\n      - true\n      - event.pid", 13, "gives int", "compare"},
		{"unknown_list", ruleWith("when: event.comm in lists.shels") + "lists: {shells: [sh]}", 6, "lists.shels is not defined", `"shells"?`},
		{"no_macros", ruleWith("when: macros.a"), 6, "macros", "define it"},
		{"macro_cycle", sampleRule + "macros:\n  z: true\n  a: macros.b\n  b: macros.a", 12, "not defined before", ""},
		{"unused_bad_macro", sampleRule + "macros:\n  a: event.nope", 11, "nope", ""},
		{"bad_name", sampleRule + "lists: {my-list: [a]}", 10, "cannot be a name", "underscores"},
		{"kind_in_a_named_list", ruleWith("when: |\n      true &&\n      event.kind in lists.kinds") + "lists: {kinds: [exce]}", 8, `"exce"`, `"exec"?`},
		{"list_of_another_type", ruleWith("when: event.pid in lists.a") + "lists: {a: [1, x]}", 6, "overload", "types"},
		{"macro_bomb", sampleRule + macroChain("%[1]s && %[1]s"), 10, "expand past the limit", "fewer"},
		{"deep_macros", sampleRule + macroChain("[%[1]s]"), 10, "nested past the limit", "fewer"},
		{"exception_without_reason", sampleRule + "exceptions: [{rule: sample, when: true}]", 10, "no reason", "add it"},
		{"exception_to_nothing", sampleRule + "exceptions: [{rule: smaple, when: true, reason: No.}]", 10, "unknown rule", `"sample"?`},
		{"exception_to_a_guard", ruleWith("guard: true") + "exceptions: [{rule: sample, when: true, reason: No.}]", 11, "guards the lab", "remove"},
		{"exception_to_a_tripwire", ruleWith("id: canary-read") + "exceptions: [{rule: canary-read, when: true, reason: No.}]", 10, "holds a read", "on_read"},
		{"field_in_message", ruleWith("message: Saw {{event.pth}}"), 7, "pth", `"path"?`},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := Load(map[string][]byte{"r.yaml": []byte(c.in)})
			want := fmt.Sprintf(`^r\.yaml:%d: .*%s.* \(.*%s.*\)$`, c.line, regexp.QuoteMeta(c.cause), regexp.QuoteMeta(c.remedy))
			if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
				t.Errorf("got %v\nwant %s", err, want)
			}
		})
	}
}

func TestOnlyLiteralKindsAndSourcesAreChecked(t *testing.T) {
	set := mustLoad(t, ruleWith(`when: >-
      event.kind in ["canary", event.comm] && event.kind != event.path && !(event.kind in event.args)
      && event.comm != "exce" && !(has(event.run.labels.kind) && event.run.labels.kind == "mine")`))
	if got := judgeAll(t, set, canary("/a", true)); len(got) != 1 {
		t.Errorf("got %+v, want one finding", got)
	}
}

func TestStoredFilesLoadAlike(t *testing.T) {
	first, second := []byte("\ufeff"+ruleWith("id: first")), []byte(ruleWith("id: second"))
	set, err := Load(map[string][]byte{"z/a.yaml": first, "b.yaml": second})
	if err != nil {
		t.Fatal(err)
	}
	set.Files()["b.yaml"][0] = '#'
	if got, want := set.Files(), (map[string][]byte{"a.yaml": first, "b.yaml": second}); !reflect.DeepEqual(got, want) {
		t.Fatalf("Files = %q, want %q", got, want)
	}
	again, err := Load(set.Files())
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"first", "second"}; !slices.Equal(set.IDs(), want) || !slices.Equal(again.IDs(), want) {
		t.Errorf("order is %v, then %v", set.IDs(), again.IDs())
	}
	for _, files := range []map[string][]byte{nil, {"x/a.yaml": first, "y/a.yaml": second}} {
		if _, err := Load(files); err == nil {
			t.Errorf("accepted %q", files)
		}
	}
}

func TestActionsChangeOnlyTheNewSet(t *testing.T) {
	changed := mustPack(t, map[string]event.Action{"egress-denied": event.ActionFreeze, "sensor-silent": event.ActionFreeze})
	if got, _ := changed.Action("egress-denied"); got != event.ActionFreeze {
		t.Errorf("changed action = %s", got)
	}
	if got, _ := mustPack(t, nil).Action("egress-denied"); got != event.ActionAlert {
		t.Errorf("the pack's own action became %s", got)
	}
}

func FuzzLoad(f *testing.F) {
	for _, data := range mustPack(f, nil).Files() {
		f.Add(data)
	}
	f.Add([]byte(ruleWith(`when: event.ancestry.exists(a, a.comm == event.args[0]) || has(event.run.score)`, "once_per: [event.ts]")))
	f.Add([]byte(ruleWith("when: macros.a", "threshold: {count: 2, within: 1s, join: tree, distinct: event.seq, per: event.name.lastLabels(1)}") +
		"lists: {l: [cat]}\nmacros: {a: event.comm in lists.l}\nexceptions: [{rule: sample, when: event.pid == 1, reason: No.}]"))
	f.Add([]byte(sequenceWith("{within: 1m, join: process, steps: [event.held, 'true']}")))
	f.Add([]byte(tripwireWith("{paths: [/a], access: read}", "action: deny") + "read_only: /b\nforbidden_syscalls: [bpf]"))
	form := regexp.MustCompile(`^r\.yaml:[1-9]\d*: .+ \(.+\)$`)
	f.Fuzz(func(t *testing.T, data []byte) {
		set, err := Load(map[string][]byte{"r.yaml": data})
		if err != nil {
			if !form.MatchString(err.Error()) {
				t.Errorf("error is not FILE:LINE: cause (remedy): %v", err)
			}
			return
		}
		one, other, e := set.NewEngine(), set.NewEngine(), canary("/a\x1b", true)
		for e.Seq = 1; e.Seq <= 3; e.Seq++ {
			first, firstErr := one.Judge(&e)
			second, secondErr := other.Judge(&e)
			if !reflect.DeepEqual(first, second) || (firstErr == nil) != (secondErr == nil) {
				t.Errorf("engines disagree: %v, %v and %v, %v", first, firstErr, second, secondErr)
			}
		}
	})
}
