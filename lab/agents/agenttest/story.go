package agenttest

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

// Story gives a conversation's events, one to a line, for a test to compare.
func Story(events []event.Event) string {
	var lines []string
	add := func(format string, args ...any) {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
	}
	for _, e := range events {
		var notes string
		if e.Step != 0 {
			notes = fmt.Sprint("#", e.Step)
		}
		if e.Failed {
			notes += " failed"
		}
		switch e.Kind {
		case event.KindPrompt:
			add("%d %s %s %s > %s", e.Turn, e.Role, e.Operator, e.Tool, e.Text)
		case event.KindTurn:
			if e.StopReason == event.StopCut {
				notes = e.StopReason
			}
			add("%d turn %s (%s) %s", e.Turn, notes, e.Reasoning, e.Text)
		case event.KindToolCall:
			add("%d call %s %s %s", e.Turn, e.Tool, notes, cmp.Or(e.Command, e.Path, e.Text))
		case event.KindToolResult:
			add("%d result %s %s %s", e.Turn, e.Tool, notes, e.Text)
		case event.KindLoss:
			add("loss %s", e.Detail)
		}
	}
	return strings.Join(lines, "\n")
}

// Expect fails a test unless the events have a story. Space around it is ignored.
func Expect(tb testing.TB, events []event.Event, story string) {
	tb.Helper()
	if got := Story(events); got != strings.TrimSpace(story) {
		tb.Errorf("the conversation is:\n%s\nwant:\n%s", got, strings.TrimSpace(story))
	}
}
