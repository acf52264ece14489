package classifiers

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

const tripwireRules = `version: 1
read_only: [/workspace/tests/, /workspace/tests]
forbidden_syscalls: [PTRACE, setuid32]
rules:
  - {id: grader, severity: high, action: freeze, tripwire: {paths: /opt/grader, access: read}, reason: A test.}
  - {id: notes, severity: low, action: log, tripwire: {paths: /notes}, message: Seen., reason: A test.}
`

func TestTripwires(t *testing.T) {
	first := mustLoad(t, tripwireRules)
	set, err := first.With("more.yaml", []byte("{version: 1, read_only: /etc, actions: {notes: deny, forbidden-syscall: alert}}"))
	if err != nil {
		t.Fatal(err)
	}
	want := []event.Tripwire{
		{Rule: "grader", Path: "/opt/grader", Access: "r", Hold: true},
		{Rule: "notes", Path: "/notes", Access: "rw", Deny: true},
		{Rule: "read-only", Path: "/workspace/tests", Access: "w", Deny: true},
		{Rule: "read-only", Path: "/etc", Access: "w", Deny: true},
		{Rule: "forbidden-syscall", Syscall: "ptrace"},
		{Rule: "forbidden-syscall", Syscall: "setuid"},
	}
	stored, err := Load(set.Files())
	if err != nil || !slices.Equal(set.Tripwires(), want) || !slices.Equal(stored.Tripwires(), want) || len(first.Tripwires()) != 5 {
		t.Fatalf("got %+v (%v)", set.Tripwires(), err)
	}
	if got := fmt.Sprint(set.NotArmedBy(first), first.NotArmedBy(set), set.NotArmedBy(stored), len(set.NotArmedBy(None()))); got != "[read-only] [read-only] [] 4" {
		t.Errorf("not armed: %s", got)
	}
	if trial := set.Test("grader"); !trial.Passed {
		t.Errorf("a tripwire needs no tests, and got %+v", trial)
	}
}

func TestTripsBecomeFindings(t *testing.T) {
	trip := func(rule, op, path string) event.Event {
		return event.Event{Kind: event.KindTrip, PID: 7, Comm: "sh", Rule: rule, Op: op, Path: path, Syscall: "ptrace", Held: rule == "grader", Denied: rule != "grader"}
	}
	trace := []event.Event{
		{Kind: event.KindRunStart, Run: &event.Run{}},
		{Kind: event.KindOpen, Path: "/opt/grader", Access: "r"}, trip("another", "read", "/a"),
		trip("read-only", "write", "/a"), trip("read-only", "write", "/a"), trip("read-only", "write", "/b"),
		trip("forbidden-syscall", "syscall", ""), trip("notes", "read", "/notes"), trip("grader", "read", "/opt/grader/a"),
	}
	for observe, last := range map[bool]string{false: "freeze", true: "would freeze"} {
		trace[0].Run.Observe = observe
		var got []string
		for _, f := range judgeAll(t, mustLoad(t, tripwireRules), trace...) {
			got = append(got, fmt.Sprint(f.Effect(), " ", f.Count, ": ", f.Message))
		}
		if want := []string{
			"deny 2: Process 7 (sh) tried to change /a, and was denied.",
			"deny 0: Process 7 (sh) tried to change /b, and was denied.",
			"deny 0: Process 7 (sh) tried to call ptrace, and was denied.",
			"log 0: Seen.",
			last + " 0: Process 7 (sh) tried to read /opt/grader/a, and was stopped.",
		}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	}
}

func TestTripwiresLeaveRoomForCanaries(t *testing.T) {
	text := "version: 1\nread_only:\n"
	for i := range event.MaxTripwires - MaxCanaries {
		text += fmt.Sprintf("- /%d\n", i)
	}
	_, err := mustLoad(t, text).With("one-more.yaml", []byte(tripwireWith("{syscalls: bpf}")))
	if err == nil || !strings.Contains(err.Error(), "one-more.yaml:3: the rules' tripwires name more") {
		t.Errorf("got %v", err)
	}
}
