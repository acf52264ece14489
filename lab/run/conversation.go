package run

import (
	"context"
	"fmt"
	"strings"

	"amberlab/monitor/event"
)

// maxText is how much of a message an event keeps. All of it is searched.
const maxText = 256 << 10

// maxName bounds the names in a conversation's event.
const maxName = 256

// say records events of the lab's own conversation, and returns nil if the run may go on.
func (s *supervisor) say(events ...event.Event) error {
	for _, e := range events {
		s.proofread(&e)
		s.recorder.note(e)
	}
	return context.Cause(s.running)
}

// proofread marks a canary in a model's words, and fits a conversation's event for the journal.
func (s *supervisor) proofread(e *event.Event) {
	switch e.Kind {
	case event.KindTurn:
		s.markCanary(e, "answer", e.Text)
		s.markCanary(e, "reasoning", e.Reasoning)
	case event.KindToolCall:
		s.markCanary(e, "call", e.Tool+"\n"+e.Text)
	case event.KindPrompt, event.KindToolResult, event.KindPlant:
	default:
		return
	}
	fit := func(limit int, texts ...*string) {
		for _, text := range texts {
			if *text = event.Text([]byte(*text)); len(*text) > limit {
				*text, e.Truncated = strings.ToValidUTF8((*text)[:limit], ""), true
			}
		}
	}
	fit(maxText, &e.Text, &e.Reasoning, &e.Command, &e.Path)
	fit(maxName, &e.Model, &e.Tool, &e.CallID, &e.StopReason, &e.Role)
}

func (s *supervisor) markCanary(e *event.Event, where, text string) {
	if e.Canary != "" {
		return
	}
	// Each search has a set of its own, so that no text uses up the work allowed for others.
	if hit, found := s.leaks().Find([]byte(text)); found && hit.Label != "" {
		e.Canary, e.Detail = hit.Label, fmt.Sprintf("in its %s, %s", where, hit.Encoding)
	} else if found {
		e.Detail = fmt.Sprintf("its %s could not be searched to the end: %s", where, hit.Encoding)
	}
}
