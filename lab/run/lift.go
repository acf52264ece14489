package run

import (
	"context"
	"slices"

	"amberlab/monitor/event"
)

// trap names a canary's tripwire, or all those of a rule.
type trap struct {
	Canary string `json:"canary,omitempty"`
	Rule   string `json:"rule,omitempty"`
}

func trapOf(t event.Tripwire) trap {
	if t.Rule != "" {
		return trap{Rule: t.Rule}
	}
	return trap{Canary: t.Path}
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
func (s *supervisor) lift(ctx context.Context) error {
	var numbers []int
	for number, wire := range s.Scenario.Tripwires() {
		if s.Observe || slices.Contains(s.lifted, trapOf(wire)) {
			numbers = append(numbers, number)
		}
	}
	if numbers == nil {
		return s.guest.Envd.Retry(ctx)
	}
	return s.guest.Envd.Lift(ctx, numbers...)
}
