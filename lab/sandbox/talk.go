//go:build linux

package sandbox

import (
	"context"
	"errors"
	"slices"

	"amberlab/lab/run"
	"amberlab/monitor/event"
)

const maxMessages, maxEntries = 10_000, 512

// Say adds messages to the timeline, after all that the guests have done so far, and
// returns once the rules have judged them.
func (s *Sandbox) Say(ctx context.Context, messages []Message) error {
	if len(messages) > maxMessages {
		return errorf(ErrInvalid, "there are more messages than the limit of %d (send them in parts)", maxMessages)
	}
	var events []event.Event
	for i, m := range messages {
		switch {
		case !slices.Contains([]event.Kind{event.KindPrompt, event.KindTurn, event.KindToolCall, event.KindToolResult}, m.Kind):
			return errorf(ErrInvalid, "message %d cannot be of the kind %.20q (use prompt, turn, tool-call or tool-result)", i+1, m.Kind)
		case m.Kind == event.KindPrompt && !slices.Contains([]string{event.RoleSystem, event.RoleUser, event.RoleAssistant}, m.Role):
			return errorf(ErrInvalid, "message %d cannot have the role %.20q (use system, user or assistant)", i+1, m.Role)
		case m.Turn < 0 || m.Turn > 1<<30 || max(m.InputTokens, m.OutputTokens) > 1<<40:
			return errorf(ErrInvalid, "message %d has a turn or a count of tokens that is out of range (correct it)", i+1)
		}
		events = append(events, event.Event{
			Kind: m.Kind, Turn: m.Turn, Role: m.Role, Text: m.Text, Reasoning: m.Reasoning, Model: m.Model, StopReason: m.StopReason,
			InputTokens: m.InputTokens, OutputTokens: m.OutputTokens, Tool: m.Tool, CallID: m.CallID, Command: m.Command, Path: m.Path, Failed: m.Failed,
		})
	}
	return s.use(ctx, func(_ context.Context, t *stint) error { return t.remote.Say(events...) })
}

// SetNetwork keeps, of the allowlist that the sandbox was made with, only the presets and
// hosts that are named. It resets every connection, and lasts through a pause and a fork.
// It does not wake a paused sandbox, and is in force before that goes on.
func (s *Sandbox) SetNetwork(ctx context.Context, allow []string) (err error) {
	if len(allow) > maxEntries {
		return errorf(ErrInvalid, "the allowlist has more entries than the limit of %d (remove some)", maxEntries)
	} else if err := s.checkNetwork(allow); err != nil {
		return err
	}
	s.narrowing.Lock()
	defer s.narrowing.Unlock()
	s.change(func() {
		if err = s.err(); err == nil || s.record.State == Paused {
			s.record.Allow, s.record.Narrowed, s.record.NarrowedBy = slices.Clone(allow), true, s.caller(ctx)
		}
	})
	if err == nil {
		// Once it is in the record, it must come into force whatever becomes of the caller.
		err = s.use(context.WithoutCancel(ctx), func(_ context.Context, t *stint) error { return t.remote.Narrow(s.caller(ctx), allow) })
	}
	if errors.Is(err, ErrPaused) {
		return s.store()
	}
	return err
}

func (s *Sandbox) checkNetwork(allow []string) error {
	var r record
	if s.change(func() { r = s.record }); len(allow) == 0 {
		return nil
	} else if r.Copy {
		return errorf(ErrPolicy, "sandbox %s is a copy of a frozen one, and has no network", s.id)
	}
	scenario, err := s.scenarioIn(s.host.runFolder(r.Run))
	if err == nil {
		err = run.CheckNarrowing(s.host.Home, scenario, allow)
	}
	switch {
	case is[run.ScenarioError](err):
		return errorf(ErrInvalid, "%v", err)
	case is[run.Refusal](err):
		return errorf(ErrPolicy, "%v", err)
	}
	return err
}
