package alerts

import (
	"slices"

	"amberlab/monitor/event"
)

var severities = []event.Severity{event.SeverityInfo, event.SeverityLow, event.SeverityMedium, event.SeverityHigh, event.SeverityCritical}

// filter says which messages a receiver wants.
type filter struct {
	types []string
	// A run must have each label, with one of its values.
	labels map[string][]string

	// These judge findings. With no rules, all pass.
	actions       []event.Action
	least         event.Severity
	rules, except []string

	// outcomes judges the ends of runs.
	outcomes []event.Outcome
}

func (f *filter) wants(run *event.Run, e *event.Event) bool {
	for key, values := range f.labels {
		if value, ok := run.Labels[key]; !ok || !slices.Contains(values, value) {
			return false
		}
	}
	if e.Kind == event.KindRunEnd {
		return slices.Contains(f.types, typeEnded) && slices.Contains(f.outcomes, run.Outcome)
	}
	found := e.Finding
	return slices.Contains(f.types, typeFinding) && slices.Contains(f.actions, found.Action) &&
		slices.Index(severities, found.Severity) >= slices.Index(severities, f.least) &&
		(f.rules == nil || slices.Contains(f.rules, found.Rule)) && !slices.Contains(f.except, found.Rule)
}
