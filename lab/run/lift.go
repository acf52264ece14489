package run

import (
	"context"
	"slices"

	"amberlab/monitor/event"
)

// trap names a canary's tripwire, or all those of a rule, on one machine.
type trap struct {
	Machine string `json:"machine,omitempty"`
	Canary  string `json:"canary,omitempty"`
	Rule    string `json:"rule,omitempty"`
}

func (m *machine) trapOf(t event.Tripwire) trap {
	if t.Rule != "" {
		return trap{Machine: m.spec.Name, Rule: t.Rule}
	}
	return trap{Machine: m.spec.Name, Canary: t.Path}
}

// holding returns the traps that have stopped a process which has not gone on since.
func (s *supervisor) holding() []trap {
	var traps []trap
	if s.lineage != nil && !s.woken {
		traps = s.lineage.Holding
	}
	s.recorder.mu.Lock()
	defer s.recorder.mu.Unlock()
	return slices.Concat(traps, s.recorder.traps)
}

// lift has a child's held calls made again, under the tripwires that it keeps.
func (m *machine) lift(ctx context.Context) error {
	s := m.of
	var numbers []int
	for number, wire := range m.spec.Tripwires(s.Scenario.Rules) {
		if s.Observe || slices.Contains(s.lifted, m.trapOf(wire)) {
			numbers = append(numbers, number)
		}
	}
	if numbers == nil {
		return m.guest.Envd.Retry(ctx)
	}
	return m.guest.Envd.Lift(ctx, numbers...)
}
