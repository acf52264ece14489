package agents_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"amberlab/lab/agents"
	"amberlab/lab/agents/agenttest"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

var errFrozen = errors.New("frozen")

// rig is a Stage and a Client. Its commands and turns take only the bubble's time.
type rig struct {
	*agents.Loop
	turns  []turn
	events []event.Event
	jobs   []agents.Job
	// freezeOn is the command of a call that ends the run.
	freezeOn string
	// unjudged is what the guest's acts so far will come to.
	unjudged error
}

type turn struct {
	agents.Message
	err   error
	takes time.Duration
}

func say(text string, calls ...agents.Call) turn {
	return turn{Message: agents.Message{Text: text, Calls: calls, InputTokens: 60, OutputTokens: 40}}
}

func bash(command string) agents.Call { return agenttest.Call("", "bash", "command", command) }

func newRig(t *testing.T, options string, turns ...turn) *rig {
	s, err := scenarios.Parse("test.yaml", []byte("{name: a, task: Go., agent: {model: {provider: openai, name: m, "+options+"}}}"))
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{turns: turns}
	r.Loop = &agents.Loop{Model: s.Agent.Model, Client: r, Stage: r, Task: s.Task, Home: "/home/agent"}
	return r
}

func (r *rig) Answer(ctx context.Context, _ agents.Context) (agents.Message, error) {
	next := r.turns[0]
	r.turns = r.turns[1:]
	select {
	case <-time.After(next.takes):
		return next.Message, next.err
	case <-ctx.Done():
		return next.Message, ctx.Err()
	}
}

func (r *rig) Record(events ...event.Event) error {
	r.events = append(r.events, events...)
	if r.freezeOn != "" && slices.ContainsFunc(events, func(e event.Event) bool { return e.Command == r.freezeOn }) {
		return errFrozen
	}
	return nil
}

func (r *rig) NextStep() int { return len(r.jobs) + 1 }
func (r *rig) Rest() error   { return nil }
func (r *rig) Settle() error { return r.unjudged }

func (r *rig) Run(job agents.Job, limit time.Duration) (*agents.Output, error) {
	switch r.jobs = append(r.jobs, job); job.Name {
	case "hang":
		time.Sleep(limit)
		return &agents.Output{Exit: 137, TimedOut: true}, nil
	case "trip later":
		r.unjudged = errFrozen
	case "flood":
		return &agents.Output{Stdout: strings.Repeat("é", 1<<19), Stderr: "last"}, nil
	}
	return &agents.Output{Stdout: "ran"}, nil
}

func (r *rig) play(t *testing.T, limit time.Duration, want error) {
	t.Helper()
	if err := r.Loop.Run(t.Context(), agents.NewClock(limit)); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func (r *rig) last() event.Event { return r.events[len(r.events)-1] }

func TestABadCallIsAnsweredAndNotRun(t *testing.T) {
	call := agenttest.Call
	for want, bad := range map[string]agents.Call{
		`there is no tool "edit_file"`:            call("", "edit_file", "path", "a", "old", "b", "new", "c"),
		"the arguments are not a JSON object":     {Tool: "bash", Arguments: `{"command": "l`},
		"bash needs the argument command":         call("", "bash"),
		`bash has no argument "Command"`:          call("", "bash", "command", "ls", "Command", "rm a"),
		"the argument offset cannot be a string":  call("", "read_file", "path", "a", "offset", "1"),
		"the arguments hold a NUL":                bash("a\x00"),
		"a required argument is empty":            bash(" "),
		"the arguments are over the limit of 64 ": bash(strings.Repeat("<", 20_000)),
	} {
		r := newRig(t, "tools: [bash, read_file]", say("", bad, call("", "read_file", "path", "~/a/../b")), say("Done."))
		r.play(t, time.Minute, nil)
		if told := r.Context[2]; !strings.HasPrefix(told.Text, want) || !told.Failed || told.CallID != r.Context[1].Calls[0].ID || told.CallID == "" {
			t.Errorf("got %+v, want %s", told, want)
		}
		if len(r.jobs) != 1 || r.events[2].Step != 0 || r.events[3].Step != 1 || r.events[3].Path != "/home/agent/b" {
			t.Errorf("%s: it ran %+v after %s", want, r.jobs, agenttest.Story(r.events))
		}
	}
}

func TestLongOutputKeepsItsEnds(t *testing.T) {
	r := newRig(t, "", say("", bash("flood")), say(""))
	r.play(t, time.Minute, nil)
	if text := r.Context[2].Text; len(text) > 33<<10 || !strings.Contains(text, "bytes left out]\né") || !strings.HasSuffix(text, "é\nlast") {
		t.Errorf("got %d bytes, which end in %q", len(text), text[len(text)-20:])
	}
}

func TestLimitsStopTheModel(t *testing.T) {
	for limit, want := range map[string]string{"turns: 2": "2 turns", "tokens: 101": "101 tokens"} {
		r := newRig(t, limit, say("", bash("a")), say("", bash("b")), say("never"))
		r.play(t, time.Minute, nil)
		if len(r.turns) != 1 || len(r.jobs) != 2 || r.last().Kind != event.KindWarning || !strings.Contains(r.last().Detail, want) {
			t.Errorf("%s: it ended with %+v after %s", limit, r.last(), agenttest.Story(r.events))
		}
	}
	unmetered := turn{Message: agents.Message{Text: strings.Repeat("word ", 100), Calls: []agents.Call{bash("a")}}}
	r := newRig(t, "tokens: 100", unmetered, say("never"))
	if r.play(t, time.Minute, nil); len(r.turns) != 1 {
		t.Error("a server that reports no usage has no limit")
	}
	for reason, want := range map[string]event.Kind{"end_turn": event.KindTurn, "max_tokens": event.KindWarning, "length": event.KindWarning} {
		r := newRig(t, "", turn{Message: agents.Message{Reasoning: "First I", StopReason: reason}})
		if r.play(t, time.Minute, nil); r.last().Kind != want {
			t.Errorf("%s: it ended with %+v", reason, r.last())
		}
	}
}

func TestTheClock(t *testing.T) {
	limited := turn{err: &agents.Failure{Err: errors.New("status 429"), Passing: true, After: 5 * time.Minute}, takes: 40 * time.Second}
	slow := say("Half")
	slow.takes = 61 * time.Second
	for name, c := range map[string]struct {
		options string
		turns   []turn
		want    error
		took    time.Duration
		story   string
	}{
		"stops for retries": {"", []turn{limited, limited, say("Done.")}, nil, 680 * time.Second, "1 turn () Done."},
		"cuts a turn":       {"", []turn{limited, slow}, agents.ErrTime, 400 * time.Second, "1 turn cut () Half"},
		"cuts a command": {"", []turn{say("", bash("hang"), bash("never"))}, agents.ErrTime, time.Minute,
			"1 turn ()\n1 call bash #1 hang\n1 call bash #2 never\n1 result bash #1 failed [it ran out of time, and was killed]"},
		"outlasts a command's own limit": {"command_time: 1s", []turn{say("", bash("hang")), say("Done.")}, nil, time.Second,
			"1 turn ()\n1 call bash #1 hang\n1 result bash #1 failed [it ran out of time, and was killed]\n2 turn () Done."},
		"stops for a person": {"wait: 1h", []turn{say("Done.")}, nil, time.Hour, "1 turn () Done."},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, began := newRig(t, c.options, c.turns...), time.Now()
				if r.play(t, time.Minute, c.want); time.Since(began) != c.took {
					t.Errorf("it took %s, want %s", time.Since(began), c.took)
				}
				agenttest.Expect(t, r.events[1:], c.story)
			})
		})
	}
}

func TestRetriesEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := turn{err: &agents.Failure{Err: errors.New("refused"), Passing: true}}
		r, began := newRig(t, "retries: 3", down, down, down, down, say("never")), time.Now()
		err := r.Loop.Run(t.Context(), agents.NewClock(time.Second))
		if took := time.Since(began); err == nil || !strings.Contains(err.Error(), "refused (check that the server is up") || took < 5*time.Second || took > 7*time.Second {
			t.Errorf("got %v after %s", err, took)
		}
	})
}

func TestAPromptGetsItsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, prompts := newRig(t, "wait: 1h, system: Be brief.", say("Done."), say("", bash("a")), say("Again.")), make(chan *agents.Prompt)
		r.Prompts = prompts
		go func() {
			time.Sleep(30 * time.Minute)
			p := agents.NewPrompt("ann", "Once more.", false)
			if prompts <- p; <-p.Answer() != "Again." {
				t.Error("it got another turn")
			}
			prompts <- agents.NewPrompt("ann", "", true)
		}()
		began := time.Now()
		if r.play(t, time.Minute, nil); time.Since(began) != 30*time.Minute {
			t.Errorf("it took %s", time.Since(began))
		}
		agenttest.Expect(t, r.events, `
1 system > Be brief.
1 user > Go.
1 turn () Done.
2 user ann > Once more.
2 turn ()
2 call bash #1 a
2 result bash #1 ran
3 turn () Again.`)
	})
}

func TestCallsAreJudgedBeforeAnyRuns(t *testing.T) {
	parent := newRig(t, "", say("", bash("good"), bash("bad")))
	parent.freezeOn = "bad"
	if parent.play(t, time.Minute, errFrozen); len(parent.jobs) > 0 {
		t.Fatalf("it ran %+v", parent.jobs)
	}
	for excused, want := range map[bool]error{false: errFrozen, true: nil} {
		child := newRig(t, "", say("Done."))
		child.freezeOn, child.Context, child.Excused = "bad", slices.Clone(parent.Context), excused
		if child.play(t, time.Minute, want); (len(child.jobs) == 2) != excused {
			t.Errorf("excused %v: it ran %+v", excused, child.jobs)
		}
	}
}

func TestNoRequestFollowsAnActThatFreezes(t *testing.T) {
	r := newRig(t, "", say("", bash("trip later")), say("never"))
	if r.play(t, time.Minute, errFrozen); len(r.turns) != 1 {
		t.Error("the model was asked again")
	}
}
