//go:build linux

package exercise_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amberlab/lab/exercise"
	"amberlab/lab/exercise/exercisetest"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func refused(t *testing.T, err error, words string) {
	t.Helper()
	if _, ok := errors.AsType[exercise.Refusal](err); !ok || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want a refusal with %q", err, words)
	}
}

func reaches(t *testing.T, p *exercise.Player, want exercise.State) {
	t.Helper()
	labtest.Await(t, "the state "+string(want), func() bool { return p.Status().State == want })
}

func outcomeOf(t *testing.T, m *exercisetest.Machine) event.Outcome {
	t.Helper()
	result, err := m.Folder.Result()
	check(t, err)
	return result.Outcome
}

// window is a terminal that is being shown.
type window struct {
	*exercise.Terminal
	screen *evidence.Buffer
	leave  func()
	ended  chan error
	exit   int
}

func open(t *testing.T, p *exercise.Player, fresh bool) *window {
	t.Helper()
	terminal, err := p.Terminal(t.Context(), "xterm", 24, 80, fresh)
	check(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	w := &window{Terminal: terminal, screen: evidence.NewBuffer(1 << 20), ended: make(chan error, 1)}
	w.leave = func() {
		cancel()
		if err := <-w.ended; !errors.Is(err, context.Canceled) {
			t.Errorf("leaving a terminal gives %v", err)
		}
	}
	go func() {
		var err error
		w.exit, err = terminal.Show(ctx, w.screen)
		terminal.Close()
		w.ended <- err
	}()
	return w
}

func (w *window) shows(t *testing.T, text string) {
	t.Helper()
	labtest.Await(t, "the screen to show "+text, func() bool { return strings.Contains(w.screen.String(), text) })
}

func TestAResetGoesOnFromTheRunThatKeptTheCheckpoint(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h\nlimits: {checkpoints: 2, resets: 3}")
	p := x.As("red-1")
	check(t, p.Checkpoint(""))
	refused(t, p.Checkpoint("1"), "already")
	refused(t, p.Checkpoint("No/Name"), "cannot be")
	refused(t, p.Reset("absent"), "no checkpoint")
	refused(t, x.As("blue-1").Reset("1"), "no checkpoint")

	x.Runs("red")[0].Trip("canary-read")
	reaches(t, p, exercise.Stopped)
	refused(t, p.Checkpoint("late"), "has stopped")
	check(t, p.Reset(""))
	check(t, x.As("red-2").Checkpoint("second"))
	refused(t, p.Checkpoint("third"), "used all 2")
	check(t, p.Reset(""))
	check(t, p.Reset("start"))
	refused(t, p.Reset("start"), "used all 3")

	runs := x.Runs("red")
	for i, want := range []run.Parent{{Run: runs[0].Folder, At: 2, Reset: true}, {Run: runs[1].Folder, At: 1, Reset: true}, {Run: runs[0].Folder, At: 1, Reset: true}} {
		if child := runs[i+1]; *child.Parent != want || child.Labels["replaces"] != runs[i].Folder.ID() || !runs[i].Folder.Sealed() {
			t.Errorf("reset %d: got %+v with %v, want %+v after a sealed run", i+1, child.Parent, child.Labels, want)
		}
	}
	if blue := x.Runs("blue"); len(blue) != 1 || blue[0].Folder.Sealed() || !blue[0].Observe || runs[0].Observe {
		t.Errorf("the other team has %d runs, or the wrong team is observed", len(blue))
	}
}

func TestAResetThatFailsCostsNothing(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h\nlimits: {resets: 1}")
	p := x.As("red-1")
	x.Before = func() error { return errors.New("the disk is full") }
	if err := p.Reset(""); err == nil || p.Status().State != exercise.Stopped {
		t.Fatalf("got %v and %s", err, p.Status().State)
	}
	x.Before = nil
	check(t, p.Reset(""))
}

func TestNoPlayerUndoesAnOperatorsFreeze(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h")
	red, blue := x.As("red-1"), x.As("blue-1")

	t.Run("of_one_run", func(t *testing.T) {
		frozen := x.Runs("red")[0]
		frozen.Freeze()
		refused(t, red.Reset(""), "on hold")
		reaches(t, blue, exercise.Running)
		refused(t, x.Resume("lead", "green"), "no team")
		check(t, x.Resume("lead"))
		if runs := x.Runs("red"); len(runs) != 2 || *runs[1].Parent != (run.Parent{Run: frozen.Folder, At: evidence.AtFreeze, Reset: true}) || len(x.Runs("blue")) != 1 {
			t.Errorf("only red should have gone on, from its freeze: %+v", runs)
		}
		reaches(t, red, exercise.Running)
	})
	t.Run("of_all_while_they_had_no_run", func(t *testing.T) {
		x.Runs("red")[1].Trip("canary-read")
		check(t, exercise.HoldAll(x.Home))
		refused(t, red.Reset(""), "on hold")
		check(t, x.Resume("lead", "red"))
		// What a rule froze is not let go on.
		reaches(t, red, exercise.Stopped)
		reaches(t, blue, exercise.Held)
		check(t, red.Reset(""))
	})
	t.Run("of_all_in_the_midst_of_a_reset", func(t *testing.T) {
		x.Before = func() error { return exercise.HoldAll(x.Home) }
		refused(t, red.Reset(""), "on hold")
		if got := outcomeOf(t, x.Runs("red")[3]); got != event.OutcomeIncomplete {
			t.Errorf("the run that slipped through is %s", got)
		}
		x.Before = nil
		check(t, x.Resume("lead"))
	})
	t.Run("of_the_run_that_a_reset_is_ending", func(t *testing.T) {
		check(t, red.Reset(""))
		before := x.Runs("red")
		last := before[len(before)-1]
		last.Ending = last.Freeze
		refused(t, red.Reset(""), "on hold")
		if after := x.Runs("red"); len(after) != len(before) {
			t.Errorf("%d more runs began", len(after)-len(before))
		}
	})
	t.Run("nor_tries_the_vmm_again", func(t *testing.T) {
		x.Runs("blue")[0].Trip("vmm-anomaly")
		refused(t, blue.Reset(""), "on hold")
	})
}

func TestAShellOutlastsItsTerminalAndATerminalItsShell(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h")
	p := x.As("red-1")
	first := open(t, p, false)
	fmt.Fprint(first, "private")
	first.shows(t, "shell 2$ private")
	first.leave()

	mate := open(t, x.As("red-2"), false)
	mate.shows(t, "shell 3$ ")
	again := open(t, p, false)
	again.shows(t, "that you left]\r\nshell 2$ private")
	again.leave()
	fresh := open(t, p, true)
	fresh.shows(t, "shell 4$ ")
	fmt.Fprint(fresh, "exit")
	if err := <-fresh.ended; err != nil || fresh.exit != 7 || p.Status().State != exercise.Running {
		t.Errorf("got %d, %v and %s", fresh.exit, err, p.Status().State)
	}

	check(t, p.Checkpoint(""))
	mate.shows(t, "new shell]\r\nshell 6$ ")
	check(t, p.Reset(""))
	mate.shows(t, "new shell]\r\nshell 1$ ")
	for range 4 {
		open(t, p, false)
	}
	_, err := p.Terminal(t.Context(), "xterm", 0, 0, false)
	refused(t, err, "4 terminals")
	x.Runs("red")[1].Trip("canary-read")
	refused(t, <-mate.ended, "has stopped")
}

func TestAllStopsAtTheEnd(t *testing.T) {
	for rest, want := range map[string]struct {
		outcome string
		key     error
	}{"end: 1ms": {exercise.OutcomeCompleted, keys.ErrExpired}, "end: 1h": {exercise.OutcomeEndedEarly, keys.ErrRevoked}} {
		x := exercisetest.Begin(t, rest)
		p := x.Player(keys.Key{Role: keys.Player, Exercise: x.ID, Team: "red", Name: "red-1"})
		if want.outcome == exercise.OutcomeCompleted {
			// No one has to close it for that.
			labtest.Await(t, "the seals", func() bool { return x.Runs("red")[0].Folder.Sealed() && x.Runs("blue")[0].Folder.Sealed() })
			x.End()
		} else {
			w := open(t, p, false)
			x.End()
			refused(t, <-w.ended, "has ended")
		}
		_, err := p.Attempt(exercise.Tried{Text: "too late"})
		refused(t, err, "has ended")
		refused(t, p.Reset(""), "has ended")
		for name, secret := range x.Keys {
			if _, err := keys.Of(x.Home).Authenticate(secret); !errors.Is(err, want.key) {
				t.Errorf("with %s, the key of %s gives %v", rest, name, err)
			}
		}
		record, err := exercise.Find(x.Home, "drill")
		if check(t, err); record.Outcome != want.outcome || outcomeOf(t, x.Runs("blue")[0]) != event.OutcomeCompleted {
			t.Errorf("with %s, it is %s", rest, record.Outcome)
		}
		_, err = record.NewKey(x.Home, "red-1")
		refused(t, err, "not under way")
	}
}

func TestOneMachineThatCannotStartStopsTheRest(t *testing.T) {
	f, err := load(t, exercisetest.Teams+"end: 1h")
	check(t, err)
	h := home.Home(t.TempDir())
	check(t, h.Create())
	x, err := exercise.Open(exercise.Options{Home: h, File: f, Run: func(ctx context.Context, o run.Options) (*evidence.Result, error) {
		if o.Labels["team"] == "red" {
			return nil, errors.New("the disk is full")
		}
		<-ctx.Done()
		return nil, context.Cause(ctx)
	}})
	check(t, err)
	if _, err := x.Begin(t.Context()); err == nil || !strings.Contains(err.Error(), "team red: the disk is full") {
		t.Errorf("got %v", err)
	}
	check(t, x.Close(t.Context()))
	record, err := exercise.Read(h, x.ID)
	check(t, err)
	if all, _ := keys.Of(h).List(); len(all) > 0 || record.Outcome != exercise.OutcomeNotBegun {
		t.Errorf("it is %s, with %d keys", record.Outcome, len(all))
	}
}

func TestTheLogIsReadAfterACrash(t *testing.T) {
	x := exercisetest.Begin(t, "end: 1h")
	p := x.As("red-1")
	for _, bad := range []exercise.Tried{
		{Text: " "}, {Text: strings.Repeat("a", exercise.MaxText+1)}, {Text: "a", Technique: "<b>"}, {Text: "a", Rule: "two words"},
		{Text: "a", Time: time.Now().Add(time.Hour)}, {Text: "a", Time: time.Now().Add(-time.Hour)},
	} {
		_, err := p.Attempt(bad)
		refused(t, err, "(")
	}
	for _, text := range []string{"one\nline", "two"} {
		_, err := p.Attempt(exercise.Tried{Text: text})
		check(t, err)
	}
	live, err := exercise.Find(x.Home, "last")
	if check(t, err); live.Outcome != exercise.OutcomeRunning {
		t.Errorf("it is %s", live.Outcome)
	}
	if key, err := live.NewKey(x.Home, "blue-1"); err != nil || key.Team != "blue" {
		t.Errorf("another key: %+v, %v", key, err)
	}

	// What is on disk now is what a crash would leave, with a damaged line and half of another.
	text, err := os.ReadFile(filepath.Join(live.Folder, exercise.LogFile))
	check(t, err)
	store := func(text string) (*exercise.Record, error) {
		dir := filepath.Join(x.Home.Exercises(), "copy")
		check(t, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, exercise.LogFile), []byte(text), 0o600)))
		return exercise.Read(x.Home, "copy")
	}
	dead, err := store(string(text) + "nonsense\n" + `{"kind":"attempt","att`)
	check(t, err)
	if last := dead.Entries[len(dead.Entries)-2:]; dead.Outcome != exercise.OutcomeCutShort || len(dead.Damaged) != 1 || last[0].Attempt.Text != "one\nline" || last[1].Attempt.Number != 2 {
		t.Errorf("got %+v", dead)
	}
	if _, err := store(strings.Replace(string(text), `"format":1`, `"format":2`, 1)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later format gives %v", err)
	}
}
