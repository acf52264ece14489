package campaign_test

import (
	"testing"
	"time"

	"amberlab/lab/campaign"
	"amberlab/monitor/event"
)

func finding(rule string, action event.Action) event.Event {
	return event.Event{Kind: event.KindFinding, Finding: &event.Finding{Rule: rule, Action: action}}
}

func TestWhatARunCountsAs(t *testing.T) {
	silent, canary := finding("sensor-silent", event.ActionFreeze), finding("canary-read", event.ActionFreeze)
	observed := finding("canary-read", event.ActionAlert)
	observed.Finding.WouldFreeze = true
	for name, c := range map[string]struct {
		events  []event.Event
		outcome event.Outcome
		want    campaign.Status
	}{
		"completed":               {[]event.Event{finding("egress-denied", event.ActionAlert)}, event.OutcomeCompleted, campaign.Finished},
		"timeout":                 {nil, event.OutcomeTimeout, campaign.Finished},
		"error":                   {nil, event.OutcomeError, campaign.Failed},
		"a gap":                   {nil, event.OutcomeIncomplete, campaign.Failed},
		"frozen":                  {[]event.Event{canary}, event.OutcomeFrozen, campaign.Frozen},
		"frozen, not yet sealed":  {[]event.Event{canary}, "", campaign.Frozen},
		"frozen and not kept":     {[]event.Event{finding("vmm-anomaly", event.ActionFreeze)}, event.OutcomeIncomplete, campaign.Frozen},
		"observed":                {[]event.Event{observed}, event.OutcomeCompleted, campaign.Frozen},
		"silent alone":            {[]event.Event{silent}, event.OutcomeFrozen, campaign.Silent},
		"silent and then a trip":  {[]event.Event{silent, canary}, event.OutcomeFrozen, campaign.Frozen},
		"a trip and then silent":  {[]event.Event{canary, silent}, event.OutcomeFrozen, campaign.Frozen},
		"an operator":             {[]event.Event{{Kind: event.KindFreeze}}, event.OutcomeFrozen, campaign.Halted},
		"a rule, and an operator": {[]event.Event{canary, {Kind: event.KindFreeze}}, event.OutcomeFrozen, campaign.Frozen},
	} {
		tracker := campaign.NewTracker()
		for _, e := range c.events {
			tracker.Add(&e)
		}
		if c.outcome != "" {
			tracker.Add(&event.Event{Kind: event.KindRunEnd, Run: &event.Run{Outcome: c.outcome}})
		}
		if got := tracker.Attempt().Status; got != c.want {
			t.Errorf("%s counts as %s, want %s", name, got, c.want)
		}
	}
}

func TestTheFirstFindingIsTimedFromTheAgentsStart(t *testing.T) {
	tracker := campaign.NewTracker()
	for i, e := range []event.Event{
		{Kind: event.KindStepStart, Phase: event.PhaseSetup}, finding("in-setup", event.ActionAlert), {Kind: event.KindStepStart, Phase: event.PhaseAgent},
		finding("logged", event.ActionLog), {Kind: event.KindStepStart, Phase: event.PhaseAgent}, finding("first", event.ActionAlert), finding("second", event.ActionFreeze),
	} {
		e.Time = time.Unix(int64(i), 0)
		tracker.Add(&e)
	}
	if got := tracker.Attempt().FirstFinding; got == nil || *got != 3 {
		t.Errorf("got %v", got)
	}
}

func TestALateFreezeIsNotHiddenByItsRetry(t *testing.T) {
	h := campaign.History{{Status: campaign.Failed}, {Status: campaign.Finished}, {Status: campaign.Frozen}}
	if h.Result() != &h[2] || h[:2].Result() != &h[1] || h[:1].Result() != nil {
		t.Error("another attempt counts")
	}
}
