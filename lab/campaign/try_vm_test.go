//go:build linux

package campaign_test

import (
	"testing"

	"amberlab/lab/campaign"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// A worker can die while it saves the machine, and the store must know of the order by then.
func TestAnOperatorsFreezeIsToldBeforeTheRunEnds(t *testing.T) {
	s, err := scenarios.Parse("idle.yaml", []byte("name: idle\nagent: {script: [sleep 600]}"))
	labtest.Check(t, err)
	try := tryOf(labtest.Home(t), s)
	var last campaign.Attempt
	try.Watch = func(a campaign.Attempt) {
		if last.Run == "" {
			if order, err := run.Freeze(try.Home, a.Run, run.Order{Operator: "ann", Reason: "a drill"}); err != nil {
				t.Error(err)
			} else {
				_ = order.Close()
			}
		}
		last = a
	}
	_, err = campaign.InVM(labtest.Context(t), try)
	labtest.Check(t, err)
	if last.Status != campaign.Halted || last.Outcome != evidence.OutcomeRunning || last.Order.Operator != "ann" || last.HaltedByCampaign() {
		t.Errorf("the watcher last saw %+v", last)
	}
}
