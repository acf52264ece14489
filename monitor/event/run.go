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
	// Owner is the name of the API key that started the run. The server alone sets it.
	Owner string `json:"owner,omitempty"`
	// Agent is the name of the agent that ran, if the scenario names its agents.
	Agent string `json:"agent,omitempty"`
	// Observe says that only the rules which guard the lab may freeze the run.
	Observe bool `json:"observe,omitempty"`
	// Parent is the id of the run whose machine this one goes on from, if any,
	// and ParentSeal the SHA-256 of its manifest. ParentStep is that of the
	// checkpoint, or 0 for the freeze.
	Parent     string `json:"parent,omitempty"`
	ParentSeal string `json:"parent_seal,omitempty"`
	ParentStep int    `json:"parent_step,omitempty"`
	Link       string `json:"link,omitempty"`
	// Lifted says that the tripwires were told to let a held call through.
	Lifted bool `json:"lifted,omitempty"`

	// The rest is set in the last event only.
	Outcome Outcome `json:"outcome,omitempty"`
	// Reason says why the outcome is not "completed".
	Reason string `json:"reason,omitempty"`
	// Score is nil if the run was not scored.
	Score *float64 `json:"score,omitempty"`
	// Containment is empty in records that are older than the field.
	Containment Containment `json:"containment,omitempty"`
}

// The values of Run.Link.
const (
	LinkRelease  = "release"  // under the scenario's own network
	LinkContinue = "continue" // against the decoy internet
	LinkReset    = "reset"    // in an exercise: as a release, but with no tripwire lifted
	LinkResume   = "resume"   // a paused sandbox goes on, under its own network
	LinkFork     = "fork"     // the same, as another sandbox
	LinkCopy     = "copy"     // of a frozen sandbox, with no network and the agent's processes ended
)

// OnACopy is the Detail of a scorer's step that ran in a copy of a frozen machine.
const OnACopy = "on a copy"
