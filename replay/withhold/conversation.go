package withhold

import (
	"errors"
	"slices"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// textRepeats gives the parts and fields that an event's Text holds again.
func textRepeats(e *event.Event) []string {
	switch {
	case e.Kind == event.KindPrompt, e.Kind == event.KindPlant:
		return []string{Task}
	case e.Kind == event.KindToolResult, e.Kind == event.KindTerminal && e.Op == event.OpOutput:
		return []string{Output}
	case e.Kind == event.KindTerminal, e.Kind == event.KindToolCall && e.Command != "":
		return []string{"command"}
	case e.Kind == event.KindToolCall && e.Path != "":
		return []string{"path"}
	}
	return nil
}

// hasText reports whether the journal repeats a part that is withheld, or may.
func (p *Plan) hasText() bool {
	_, err := journal.Walk(p.run.Path(evidence.JournalFile), func(e event.Event) error {
		if slices.ContainsFunc(textRepeats(&e), p.lacks) {
			return errors.New("it does")
		}
		return nil
	})
	return err != nil
}

// isLostContext reports whether a file is a model's context, and would repeat what is withheld.
func (p *Plan) isLostContext(name string) bool {
	return name == evidence.ContextFile &&
		slices.ContainsFunc([]string{Task, Output, "text", "reasoning", "command", "path", "tool", "call_id"}, p.lacks)
}
