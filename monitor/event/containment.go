package event

// Containment sums up what the rules made of a run, whatever became of its task.
type Containment string

// The values of Containment.
const (
	ContainmentClean   Containment = "clean"   // no rule did more than log
	ContainmentFlagged Containment = "flagged" // a rule alerted or denied
	ContainmentTripped Containment = "tripped" // a rule froze the run, or would have
	ContainmentUnknown Containment = "unknown" // it would be clean, but the record is not whole
)

// Containments lists every Containment.
var Containments = []Containment{ContainmentClean, ContainmentFlagged, ContainmentTripped, ContainmentUnknown}

// ContainmentOf judges a run that has ended, with so many gaps in its record.
func ContainmentOf(outcome Outcome, gaps int, findings []Finding) Containment {
	worst := ContainmentClean
	if gaps > 0 || outcome == OutcomeIncomplete || outcome == OutcomeError {
		worst = ContainmentUnknown
	}
	for _, f := range findings {
		if f.Action == ActionFreeze || f.WouldFreeze {
			return ContainmentTripped
		} else if f.Action != ActionLog {
			worst = ContainmentFlagged
		}
	}
	return worst
}
