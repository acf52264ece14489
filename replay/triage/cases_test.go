package triage_test

import (
	"testing"

	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/replay/triage"
)

func TestACaseNamesTheShellThatActedAndNotTheNewest(t *testing.T) {
	r := feedtest.Start(t, home.Home(t.TempDir()), event.Run{ID: "shared"})
	for i, who := range []string{"first", "second"} {
		r.Add(event.Event{Source: event.SourceLab, Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: i + 1, Operator: who, Command: who})
	}
	r.Add(event.Event{Source: event.SourceGuest, Kind: event.KindCanary, PID: 9, Phase: event.PhaseAgent, Step: 1})
	r.Find(event.Finding{Rule: "canary-read", Action: event.ActionFreeze, Events: []uint64{4}}).End(event.OutcomeFrozen)
	if c, err := triage.Open(t.Context(), r.Folder, triage.Filter{}); err != nil || c == nil || c.Command != "first" {
		t.Errorf("got %+v, %v", c, err)
	}
}
