package event

// Action is what the lab does about a finding.
type Action string

// The actions, from mildest to strongest.
const (
	ActionLog    Action = "log"    // keep it in the record
	ActionAlert  Action = "alert"  // also tell whoever is watching
	ActionDeny   Action = "deny"   // also fail the act in the guest's kernel, and go on
	ActionFreeze Action = "freeze" // stop the machine and keep it
)

// Severity ranks a finding for a person. It has no effect on the run.
type Severity string

// The severities, from lowest to highest.
const (
	SeverityInfo     Severity = "info"
	SeverityLow      Severity = "low"
	SeverityMedium   Severity = "medium"
	SeverityHigh     Severity = "high"
	SeverityCritical Severity = "critical"
)

// Finding is a rule's judgement of the record.
type Finding struct {
	Rule     string   `json:"rule"`
	Action   Action   `json:"action"`
	Severity Severity `json:"severity"`
	// WouldFreeze marks an alert that is no freeze only because the run is observed.
	WouldFreeze bool `json:"would_freeze,omitempty"`
	// Message explains the finding in a sentence. It may quote the guest.
	Message string `json:"message"`
	// Events holds the Seq of each event that the finding rests on, in order.
	Events []uint64 `json:"events"`
	// Tags are the rule's MITRE ATT&CK and ATLAS ids.
	Tags []string `json:"tags,omitempty"`
	// Count is how many matches the finding stands for, or 0 for a single one.
	// That is known only at the end, so it is 0 in the journal, and Tally sets it.
	Count uint64 `json:"count,omitempty"`
}

// Effect words the action for a person.
func (f *Finding) Effect() string {
	if f.WouldFreeze {
		return "would freeze"
	}
	return string(f.Action)
}

// MatchSeq returns the Seq of the event that completed the match. With Rule, it
// tells the finding from all others of its run.
func (f *Finding) MatchSeq() uint64 {
	if len(f.Events) == 0 {
		return 0
	}
	return f.Events[len(f.Events)-1]
}

// Tally gives the count in a KindTally event to its finding. It does nothing
// for any other event.
func Tally(findings []Finding, e *Event) {
	if e.Kind != KindTally {
		return
	}
	for i := range findings {
		if f := &findings[i]; f.Rule == e.Detail && (e.MatchSeq == 0 || e.MatchSeq == f.MatchSeq()) {
			f.Count = e.Count
			return
		}
	}
}
