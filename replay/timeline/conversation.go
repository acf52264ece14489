package timeline

import (
	"cmp"
	"fmt"
	"strings"

	"amberlab/monitor/event"
)

// describeConversation says who spoke, and then what was said.
func describeConversation(e *event.Event) string {
	head, text := speaker(e), strings.TrimSpace(cmp.Or(e.Command, e.Text))
	if e.Canary != "" {
		head += ", with the canary " + e.Canary
	}
	if text == "" {
		return head
	}
	return head + ": " + text
}

func speaker(e *event.Event) string {
	unless := func(none bool, format string, args ...any) string {
		if none {
			return ""
		}
		return fmt.Sprintf(format, args...)
	}
	switch e.Kind {
	case event.KindPrompt:
		return e.Role + " prompt" + unless(e.Operator == "", " from %s", e.Operator)
	case event.KindTurn:
		return fmt.Sprint("turn ", e.Turn) + unless(e.Model == "", " of %s", e.Model) +
			unless(e.InputTokens+e.OutputTokens == 0, " (%d tokens in, %d out)", e.InputTokens, e.OutputTokens) +
			unless(e.StopReason != event.StopCut, ", cut short")
	case event.KindToolCall:
		return fmt.Sprintf("turn %d calls %s", e.Turn, e.Tool) + unless(e.Step == 0, ", as step %d", e.Step)
	case event.KindToolResult:
		return cmp.Or(e.Tool, "a tool") + cmp.Or(unless(!e.Failed, " fails"), " gives")
	case event.KindPlant:
		return fmt.Sprintf("%s plants %s (%04o)", e.Operator, e.Path, e.Mode)
	}
	return cmp.Or(unless(e.Op != event.OpInput, "typed"), "shown")
}
