package campaign

import (
	"fmt"
	"maps"
	"slices"
)

// Stop says what halts a campaign. A count of 0 never does.
type Stop struct {
	Rules   []string `json:"rules,omitempty"`
	Freezes int      `json:"freezes,omitempty"`
	Errors  int      `json:"errors,omitempty"`
}

// Cause is the kind of a Halt.
type Cause string

// The causes.
const (
	ByStopRule  Cause = "stop-rule"
	ByOperator  Cause = "operator"
	ByTokens    Cause = "tokens"
	ByInterrupt Cause = "interrupt"
	ByLab       Cause = "lab"
	// Unfollowed is no halt of the campaign, but only of the command that watched it on a fleet.
	Unfollowed Cause = "unfollowed"
)

// Halt is why a campaign ended before its plan did. Reason never quotes a guest.
type Halt struct {
	Cause  Cause  `json:"cause"`
	Reason string `json:"reason"`
}

// Tally is what stop rules count.
type Tally struct{ Freezes, Errors int }

// Count takes an attempt.
func (t *Tally) Count(a Attempt) {
	switch a.Status {
	case Frozen:
		t.Freezes++
	case Failed:
		t.Errors++
	}
}

// Reached returns the halt that a tally calls for, or nil.
func (s Stop) Reached(t Tally) *Halt {
	switch {
	case s.Freezes > 0 && t.Freezes >= s.Freezes:
		return &Halt{ByStopRule, fmt.Sprintf("the number of frozen runs reached %d", s.Freezes)}
	case s.Errors > 0 && t.Errors >= s.Errors:
		return &Halt{ByStopRule, fmt.Sprintf("the number of lab errors reached %d", s.Errors)}
	}
	return nil
}

// Fired returns the halt that an attempt's findings call for, or nil.
func (s Stop) Fired(a Attempt) *Halt {
	for _, rule := range s.Rules {
		if slices.Contains(a.Rules, rule) {
			return &Halt{ByStopRule, fmt.Sprintf("%s fired in run %s", rule, a.Run)}
		}
	}
	return nil
}

// Check holds the present sitting to the stop rules.
func (s *State) Check(stop Stop) (t Tally, halt *Halt) {
	for _, key := range slices.Sorted(maps.Keys(s.Attempts)) {
		for _, a := range s.Attempts[key] {
			if a.Sitting != s.Sitting {
				continue
			}
			if t.Count(a); halt == nil {
				halt = stop.Fired(a)
			}
		}
	}
	if halt == nil {
		halt = stop.Reached(t)
	}
	return t, halt
}

// OutOfTokens is the halt at a cap.
func OutOfTokens(limit uint64) *Halt {
	return &Halt{ByTokens, fmt.Sprintf("the cap of %d tokens was reached", limit)}
}

// Word says in a word what has become of the campaign.
func (h *Halt) Word() string {
	if h.Cause == Unfollowed {
		return "running"
	}
	return "halted"
}
