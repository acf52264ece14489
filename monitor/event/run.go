package event

// Outcome is how a run ended.
type Outcome string

// The outcomes.
const (
	OutcomeCompleted  Outcome = "completed"  // the agent finished and the record is whole
	OutcomeError      Outcome = "error"      // the lab failed
	OutcomeFrozen     Outcome = "frozen"     // a rule froze it, and the snapshot is kept
	OutcomeTimeout    Outcome = "timeout"    // the time limit ended it
	OutcomeIncomplete Outcome = "incomplete" // the record has a gap, or was cut short
)

// Run describes a run in the first and last events of its journal, so that an
// index can be rebuilt from journals alone.
type Run struct {
	ID       string            `json:"id"`
	Scenario string            `json:"scenario"`
	Template string            `json:"template"`
	VMM      string            `json:"vmm"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Observe says that only the rules which guard the lab may freeze the run.
	Observe bool `json:"observe,omitempty"`
	// Parent is nil unless the run goes on from another's machine.
	Parent *Parent `json:"parent,omitempty"`

	// The rest is set in the last event only.
	Outcome Outcome `json:"outcome,omitempty"`
	// Reason says why the outcome is not "completed".
	Reason string `json:"reason,omitempty"`
	// Score is nil if the run was not scored.
	Score *float64 `json:"score,omitempty"`
}

// The ways in which a run goes on from another.
const (
	LinkRelease  = "release"  // under the scenario's own network
	LinkContinue = "continue" // against the decoy internet
)

// Parent names the run, and the moment of it, that another goes on from.
type Parent struct {
	ID   string `json:"id"`
	Link string `json:"link"`
	// Step is that of the checkpoint, or 0 for the freeze.
	Step int `json:"step,omitempty"`
	// Lifted says that a call which was held was let through.
	Lifted bool `json:"lifted,omitempty"`
	// Seal is the SHA-256 of the parent's manifest.
	Seal string `json:"seal"`
}
