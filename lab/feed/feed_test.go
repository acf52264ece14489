package feed

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

var exec = event.Event{Source: event.SourceGuest, Kind: event.KindExec, Path: "/bin/true"}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect polls once, and wants lines of a run's id, its scenario and an event's kind.
func expect(t *testing.T, f *Feed, want ...string) {
	t.Helper()
	var got []string
	_, err := f.Poll(func(run *event.Run, e *event.Event) {
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(run.ID, run.Scenario, e.Kind, run.Outcome)), " "))
	})
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func restart(t *testing.T, f *Feed) *Feed {
	t.Helper()
	stored, err := json.Marshal(f.State())
	check(t, err)
	var state State
	check(t, json.Unmarshal(stored, &state))
	return New(f.home, state)
}

func TestEachEventComesOnceOverRestarts(t *testing.T) {
	h := home.Home(t.TempDir())
	feedtest.Start(t, h, event.Run{ID: "old"}).End(event.OutcomeCompleted)
	live := feedtest.Start(t, h, event.Run{ID: "live", Scenario: "s"})
	f := New(h, State{})
	expect(t, f, "live s run-start")
	live.Add(exec)
	feedtest.Start(t, h, event.Run{ID: "quick"}).End(event.OutcomeError)
	expect(t, f, "live s exec", "quick run-start", "quick run-end error")
	expect(t, f)

	live.Add(exec)
	feedtest.Start(t, h, event.Run{ID: "missed"}).End(event.OutcomeTimeout)
	f = restart(t, f)
	expect(t, f, "live s exec", "missed run-start", "missed run-end timeout")
	live.End(event.OutcomeFrozen)
	expect(t, f, "live s run-end frozen")
	expect(t, restart(t, f))
}

func TestMarksOfEndedRunsAreDropped(t *testing.T) {
	h := home.Home(t.TempDir())
	f := New(h, State{})
	feedtest.Start(t, h, event.Run{ID: "done"}).End(event.OutcomeCompleted)
	feedtest.Start(t, h, event.Run{ID: "live"})
	expect(t, f, "done run-start", "done run-end completed", "live run-start")
	f.state.Since = time.Now() // as it is once the slack has passed
	expect(t, f)
	if runs := f.State().Runs; len(runs) != 1 || runs["live"].Position.Seq != 1 {
		t.Errorf("the marks are %v", runs)
	}
	expect(t, restart(t, f))
}

func TestAnotherLabsRunIsLeftOut(t *testing.T) {
	h, other := home.Home(t.TempDir()), home.Home(t.TempDir())
	f := New(h, State{})
	feedtest.Start(t, h, event.Run{ID: "own"}).End(event.OutcomeCompleted)
	theirs := feedtest.Start(t, other, event.Run{ID: "theirs"}).End(event.OutcomeFrozen)
	check(t, os.Rename(string(theirs.Folder), filepath.Join(h.Runs(), "theirs")))
	expect(t, f, "own run-start", "own run-end completed")
}

func TestAFloodWaitsItsTurn(t *testing.T) {
	h := home.Home(t.TempDir())
	flood := feedtest.Start(t, h, event.Run{ID: "a"})
	for range turn {
		flood.Add(exec)
	}
	feedtest.Start(t, h, event.Run{ID: "b"})
	f, seen := New(h, State{}), map[string]int{}
	more, err := f.Poll(func(run *event.Run, _ *event.Event) { seen[run.ID]++ })
	if !more || err != nil || seen["a"] != turn || seen["b"] != 1 {
		t.Fatalf("saw %v; more is %v: %v", seen, more, err)
	}
	expect(t, f, "a exec")
}

func TestADamagedRunIsReportedOnceAndStillEnds(t *testing.T) {
	h := home.Home(t.TempDir())
	run := feedtest.Start(t, h, event.Run{ID: "a"}).Add(exec).Add(exec).Add(exec).Add(exec).Add(exec)
	f := New(h, State{})
	expect(t, f, "a run-start", "a exec", "a exec", "a exec", "a exec", "a exec")
	path := run.Folder.Path(evidence.JournalFile)
	text, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, []byte(strings.Replace(string(text), "true", "trux", 1)+"rubbish\n"), 0o644))
	if _, err := f.Poll(func(*event.Run, *event.Event) {}); err == nil || !strings.Contains(err.Error(), "run a: journal is damaged") {
		t.Fatalf("got %v", err)
	}
	expect(t, f)
	check(t, run.Folder.Recover(h.Key))
	expect(t, f, "a run-end incomplete")
	expect(t, restart(t, f))
}
