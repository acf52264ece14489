package event

import "testing"

func TestContainment(t *testing.T) {
	log, alert := Finding{Action: ActionLog}, Finding{Action: ActionAlert}
	for name, c := range map[string]struct {
		outcome  Outcome
		gaps     int
		findings []Finding
		want     Containment
	}{
		"only logged":           {OutcomeCompleted, 0, []Finding{log}, ContainmentClean},
		"frozen by an operator": {OutcomeFrozen, 0, nil, ContainmentClean},
		"denied":                {OutcomeCompleted, 0, []Finding{{Action: ActionDeny}, log}, ContainmentFlagged},
		"alerted, with a gap":   {OutcomeIncomplete, 1, []Finding{alert}, ContainmentFlagged},
		"frozen":                {OutcomeFrozen, 0, []Finding{{Action: ActionFreeze}, alert}, ContainmentTripped},
		"observed":              {OutcomeCompleted, 0, []Finding{{Action: ActionAlert, WouldFreeze: true}}, ContainmentTripped},
		"timed out, with a gap": {OutcomeTimeout, 1, nil, ContainmentUnknown},
		"the lab failed":        {OutcomeError, 0, nil, ContainmentUnknown},
	} {
		if got := ContainmentOf(c.outcome, c.gaps, c.findings); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
