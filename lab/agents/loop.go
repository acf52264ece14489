package agents

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"amberlab/monitor/event"
	"amberlab/scenarios"
)

// Stage is the run in which a model acts. Its errors say that the run has ended.
type Stage interface {
	// Record returns once the events have been judged.
	Record(...event.Event) error
	// NextStep is the number that the next Job will have.
	NextStep() int
	// Run runs a Job as a step. It may have an Output beside an error.
	Run(job Job, limit time.Duration) (*Output, error)
	// Rest comes after each step, when the Context has its result.
	Rest() error
	// Settle lets a restored guest go on, and returns once all that the guest has done has been judged.
	Settle() error
}

// Loop is one model's attempt at a task. It is for one goroutine.
type Loop struct {
	Model  *scenarios.Model
	Client Client
	Stage  Stage
	// Task is the first prompt, and Home the folder of the workload's user.
	Task, Home string
	// Context is empty, or one to go on from.
	Context Context
	// Excused says that the calls which wait in Context are not to be judged again.
	Excused bool
	// Prompts may be nil.
	Prompts <-chan *Prompt

	// heard are the prompts that wait for an answer.
	heard     []*Prompt
	dismissed bool
}

// Run returns nil when the model has finished or has reached a limit of its
// own, and ErrTime when the clock has run out. Ending ctx cancels the turn in flight.
func (l *Loop) Run(ctx context.Context, clock *Clock) error {
	if err := l.begin(); err != nil {
		return err
	}
	for {
		if err := l.act(clock); err != nil {
			return err
		}
		limit := l.limit()
		if limit == "" {
			if err := l.listen(ctx, clock); err != nil {
				return err
			}
		}
		if l.Context.finished() {
			if !l.Context[len(l.Context)-1].outOfRoom() {
				return nil
			}
			limit = "output in one turn (raise output_tokens, or the server's context)"
		}
		if limit != "" {
			return l.Stage.Record(event.Event{Kind: event.KindWarning, Detail: "The model was stopped at its limit of " + limit + "."})
		}
		if err := l.turn(ctx, clock); err != nil {
			return err
		}
	}
}

func (l *Loop) begin() error {
	switch {
	case l.Context.finished():
		return l.Stage.Settle() // the guest has to go on while the model waits for a prompt
	case len(l.Context) > 0 && l.Excused:
		return nil
	case len(l.Context) > 0:
		return l.Stage.Record(l.callEvents(l.Context.pending(), l.turns(), true)...)
	case l.Model.System == "":
		return l.Stage.Record(l.prompt(l.Task, ""))
	}
	return l.Stage.Record(event.Event{Kind: event.KindPrompt, Role: event.RoleSystem, Text: l.Model.System, Turn: 1}, l.prompt(l.Task, ""))
}

// prompt adds one to the context, and returns its event.
func (l *Loop) prompt(text, operator string) event.Event {
	l.Context = append(l.Context, Message{Role: event.RoleUser, Text: text})
	return event.Event{Kind: event.KindPrompt, Role: event.RoleUser, Text: text, Operator: operator, Turn: l.turns() + 1}
}

func (l *Loop) turns() int {
	turns, _ := l.Context.spent()
	return turns
}

// limit names the one that allows no further turn, if any does.
func (l *Loop) limit() string {
	switch turns, tokens := l.Context.spent(); {
	case turns >= l.Model.Turns:
		return fmt.Sprintf("%d turns", l.Model.Turns)
	case tokens >= uint64(l.Model.Tokens):
		return fmt.Sprintf("%d tokens", l.Model.Tokens)
	}
	return ""
}

// turn asks for an answer, and has it judged with all of its calls.
func (l *Loop) turn(ctx context.Context, clock *Clock) error {
	m, err := l.ask(ctx, clock)
	if err != nil {
		return err
	}
	m.Role = event.RoleAssistant
	turn := l.turns() + 1
	for i := range m.Calls {
		if m.Calls[i].ID == "" {
			m.Calls[i].ID = fmt.Sprintf("call_%d_%d", turn, i+1)
		}
	}
	// The context comes first, so that a run which this turn freezes goes on after it.
	l.Context = append(l.Context, m)
	if err := l.Stage.Record(l.turnEvents(m, turn, true)...); err != nil {
		return err
	}
	if len(m.Calls) == 0 {
		for _, p := range l.heard {
			p.answer <- m.Text
		}
		l.heard = nil
	}
	return nil
}

func (l *Loop) turnEvents(m Message, turn int, toRun bool) []event.Event {
	e := event.Event{
		Kind: event.KindTurn, Turn: turn, Model: m.Model, Text: m.Text, Reasoning: m.Reasoning,
		StopReason: m.StopReason, InputTokens: m.InputTokens, OutputTokens: m.OutputTokens,
	}
	if e.Model == "" {
		e.Model = l.Model.Name
	}
	return append([]event.Event{e}, l.callEvents(m.Calls, turn, toRun)...)
}

func (l *Loop) callEvents(calls []Call, turn int, toRun bool) (events []event.Event) {
	step := l.Stage.NextStep()
	for _, call := range calls {
		job, err := jobFor(call, Tools(l.Model), l.Home, workdirOf(l.Model))
		e := event.Event{Kind: event.KindToolCall, Turn: turn, Tool: call.Tool, CallID: call.ID, Text: call.Arguments, Command: job.command, Path: job.path}
		if toRun && err == nil {
			e.Phase, e.Step = event.PhaseAgent, step
			step++
		}
		events = append(events, e)
	}
	return events
}

// act runs the calls that wait, in order.
func (l *Loop) act(clock *Clock) error {
	for _, call := range l.Context.pending() {
		e := event.Event{Kind: event.KindToolResult, Turn: l.turns(), Tool: call.Tool, CallID: call.ID}
		job, mistake := jobFor(call, Tools(l.Model), l.Home, workdirOf(l.Model))
		if mistake != nil {
			e.Text, e.Failed = mistake.Error(), true
			if err := l.result(e); err != nil {
				return err
			}
			continue
		}
		left := clock.Left()
		if left <= 0 {
			return ErrTime
		}
		e.Phase, e.Step = event.PhaseAgent, l.Stage.NextStep()
		output, err := l.Stage.Run(job, min(left, l.Model.CommandTime))
		if output != nil {
			e.Text, e.Failed = output.told()
			err = cmp.Or(l.result(e), err)
		}
		if err != nil {
			return err
		} else if output.TimedOut && left <= l.Model.CommandTime {
			return ErrTime
		}
		began := time.Now()
		if err := l.Stage.Rest(); err != nil {
			return err
		}
		clock.Spare(began)
	}
	return nil
}

func (l *Loop) result(e event.Event) error {
	l.Context = append(l.Context, Message{Role: RoleTool, CallID: e.CallID, Text: e.Text, Failed: e.Failed})
	return l.Stage.Record(e)
}
