package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// A client may make calls without end, and the run's result is held in memory.
const (
	maxCalls = 200_000
	// A call keeps so much of its command, of each output and of its input.
	maxCallCommand, maxCallOutput, maxCallInput = 64 << 10, 64 << 10, 64 << 10
	// A run keeps so much of all its calls' commands, and of their outputs.
	maxCommands, maxOutputs = 256 << 20, 64 << 20
)

// Call describes one of a Remote's steps.
type Call struct {
	// Machine is empty for the agent's, and User for that machine's own.
	Machine, User string
	// Operator is who drives the run. It must not be empty.
	Operator, CallID string
	// Command is what the record says was done.
	Command string
	// Setup and Score are the phase of all that it starts, in place of the agent's.
	Setup, Score bool
	// Number, unless 0, is that of a step which an earlier run began.
	Number int
	// Terminal has all its keys and its screen recorded.
	Terminal bool
}

// Step is a call under way. The caller runs it in the guest, and then closes it.
type Step struct {
	// Envd is the machine's, and Command has the user, folder, variables, phase and step.
	Envd    *client.Client
	Command client.Command

	r              *Remote
	m              *machine
	end            event.Event
	record         *evidence.Step
	stdout, stderr *evidence.Buffer
	// tape is nil without a terminal.
	tape *tape

	mu        sync.Mutex
	typed     int
	outputs   [2]int
	inputDone bool
}

// Begin records the start of a step. A call that is at fault is a Refusal.
func (r *Remote) Begin(c Call) (*Step, error) {
	s := r.s
	m := s.named(c.Machine)
	if c.Machine != "" && c.Machine != cmp.Or(m.spec.Name, event.AgentMachine) {
		return nil, Refusal{fmt.Errorf("there is no machine %.40q (name one that the sandbox lists, or none for the agent's)", c.Machine)}
	}
	start := event.Event{Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: c.Number, Operator: c.Operator, Machine: m.spec.Name, CallID: c.CallID}
	if start.Command = event.Text([]byte(c.Command)); len(start.Command) > maxCallCommand {
		start.Command, start.Truncated = strings.ToValidUTF8(start.Command[:maxCallCommand], ""), true
	}
	if c.User != "" {
		start.Detail = "as " + c.User
	}
	// A result has room for one step of scoring, so a client's are listed with its set-up. But rules
	// see their processes as a scorer's, which may be running the agent's code.
	phase := start.Phase
	if c.Setup {
		start.Phase, phase = event.PhaseSetup, event.PhaseSetup
	} else if c.Score || s.driven.Copy {
		start.Phase, phase, start.Detail = event.PhaseSetup, event.PhaseScore, strings.TrimSpace("for a scorer "+start.Detail)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if c.Number == 0 && (r.steps >= maxCalls || r.commands > maxCommands) {
		return nil, Refusal{errors.New("the sandbox's run holds as many calls as it can (pause and resume it, which begins another)")}
	} else if s.running.Err() != nil {
		return nil, context.Cause(s.running)
	}
	r.steps, r.commands = r.steps+1, r.commands+len(start.Command)
	switch {
	case c.Number != 0:
	case start.Phase == event.PhaseSetup:
		s.driven.Setups++
		start.Step = s.driven.Setups
	default:
		s.reach(s.next)
		start.Step = s.next.Step
		s.next.Step++
	}
	t := &Step{
		Envd: m.guest.Envd, r: r, m: m, stdout: evidence.NewBuffer(maxCallOutput), stderr: evidence.NewBuffer(maxCallOutput),
		Command: client.Command{User: cmp.Or(c.User, m.spec.User), Dir: m.spec.Dir(), Env: slices.Clone(m.inForce.Env), Phase: phase, Step: start.Step},
		end:     event.Event{Kind: event.KindStepEnd, Phase: start.Phase, Step: start.Step, Operator: c.Operator, Machine: m.spec.Name, CallID: c.CallID},
	}
	if s.Scenario.Task != "" && m.index == 0 {
		t.Command.Env = append(t.Command.Env, "TASK="+strings.TrimSuffix(s.Scenario.Task, "\n"))
	}
	if c.Terminal {
		t.tape = &tape{say: t.say}
	}
	if err := s.say(start); err != nil {
		return nil, err
	}
	s.recorder.with(func(result *evidence.Result) { t.record = result.StepOf(&t.end) })
	return t, nil
}

func (t *Step) say(events ...event.Event) error {
	for i := range events {
		e := &events[i]
		e.Phase, e.Step, e.Operator, e.Machine = t.end.Phase, t.end.Step, t.end.Operator, t.end.Machine
	}
	return t.r.s.say(events...)
}

// InContainer has a command run in the scenario's container, if it has one.
func (t *Step) InContainer(command client.Command) client.Command {
	if t.m.index > 0 {
		return command
	}
	return t.r.s.inContainer(command)
}

// Input records what is about to be sent, and returns nil if it may be. Without a
// terminal it keeps only the start.
func (t *Step) Input(data []byte) error {
	if t.tape != nil {
		return t.tape.press(data, strings.ContainsAny(string(data), "\r\n\x03\x04"))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inputDone || len(data) == 0 {
		return nil
	}
	kept := data[:min(len(data), maxCallInput-t.typed)]
	t.typed, t.inputDone = t.typed+len(kept), len(kept) < len(data)
	return t.say(event.Event{Kind: event.KindTerminal, Op: event.OpInput, Text: event.Encode(kept), Truncated: t.inputDone})
}

// Output keeps the start of what the step wrote.
func (t *Step) Output(stderr bool, data []byte) {
	to, i := t.stdout, 0
	if stderr {
		to, i = t.stderr, 1
	}
	t.mu.Lock()
	t.outputs[i] += len(data)
	t.mu.Unlock()
	if _, _ = to.Write(data); t.tape != nil {
		_, _ = tapeScreen{t.tape}.Write(data)
	}
}

// Check takes the error of a call to Envd under ctx. Unless the guest only refused, or
// ctx had ended, the guest has failed as a witness, and that ends the run.
func (t *Step) Check(ctx context.Context, err error) error {
	if _, refused := errors.AsType[*client.GuestError](err); !refused && ctx.Err() == nil {
		t.m.silence(err)
	}
	return err
}

// Close stores the output. With a result it also ends the step, once all that the
// guests have done is judged, and returns nil if the run may go on.
func (t *Step) Close(result *client.Result) error {
	s, r := t.r.s, t.r
	if t.tape != nil {
		t.tape.end()
	}
	t.mu.Lock()
	t.inputDone = true
	stdout, stderr, cut := t.stdout.String(), t.stderr.String(), max(t.outputs[0], t.outputs[1]) > maxCallOutput
	t.mu.Unlock()

	r.mu.Lock()
	if r.outputs += len(stdout) + len(stderr); r.outputs > maxOutputs {
		stdout, stderr, cut = "", "", stdout != "" || stderr != ""
	}
	var step evidence.Step
	s.recorder.with(func(*evidence.Result) {
		t.record.Stdout, t.record.Stderr, t.record.Truncated, t.record.TimedOut = stdout, stderr, cut, result != nil && result.TimedOut
		step = *t.record
	})
	_ = s.folder.TranscribeStep(t.end.Phase, t.end.Step, step) // only against a crash: sealing writes it again
	r.mu.Unlock()
	if result == nil {
		return context.Cause(s.running)
	}
	// The step's acts come before its end in the journal.
	err := s.sync()
	end := t.end
	end.Exit = new(result.Exit)
	s.recorder.note(end)
	return err
}
