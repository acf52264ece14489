package run

import (
	"context"
	"slices"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

// tripwires hold no call in an observed run, since nothing would release it.
// Nor do those that a release has lifted.
func (s *supervisor) tripwires() []event.Tripwire {
	wires := s.Scenario.Tripwires()
	for i := range wires {
		wires[i].Hold = wires[i].Hold && !s.Observe && !slices.Contains(s.lifted, trapOf(wires[i]))
	}
	return wires
}

// enforce sets the sensor for all that comes after set-up.
func (s *supervisor) enforce(ctx context.Context) error {
	if s.Scenario.Sensor.EverySyscall {
		if err := s.guest.Envd.Sense(ctx, wire.SenseEveryCall); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(s.tripwires(), func(t event.Tripwire) bool { return t.Rule != "" }) {
		return nil
	}
	return s.guest.Envd.Enforce(ctx)
}

// senseGuest marks the calls that only observing let through, so that the
// journal alone tells where the run would have been frozen.
func (s *supervisor) senseGuest(e event.Event) {
	if s.Observe && (e.Kind == event.KindCanary || e.Kind == event.KindTrip) {
		e.WouldHold = slices.ContainsFunc(s.Scenario.Tripwires(), func(t event.Tripwire) bool {
			return t.Hold && t.Rule == e.Rule && (t.Rule != "" || t.Path == e.Canary)
		})
	}
	s.sense(e)
}
