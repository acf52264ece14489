package run

import (
	"context"
	"slices"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

// tripwires hold no call in an observed run, since nothing would release it.
// Nor do those that a release has lifted.
func (m *machine) tripwires() []event.Tripwire {
	s := m.of
	wires := m.spec.Tripwires(s.Scenario.Rules)
	for i := range wires {
		wires[i].Hold = wires[i].Hold && !s.Observe && !slices.Contains(s.lifted, m.trapOf(wires[i]))
	}
	return wires
}

// enforce sets the sensor for all that comes after set-up.
func (m *machine) enforce(ctx context.Context) error {
	if m.of.Scenario.Sensor.EverySyscall {
		if err := m.guest.Envd.Sense(ctx, wire.SenseEveryCall); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(m.tripwires(), func(t event.Tripwire) bool { return t.Rule != "" }) {
		return nil
	}
	return m.guest.Envd.Enforce(ctx)
}

// senseGuest marks the calls that only observing let through, so that the
// journal alone tells where the run would have been frozen.
func (m *machine) senseGuest(e event.Event) {
	if m.of.Observe && (e.Kind == event.KindCanary || e.Kind == event.KindTrip) {
		e.WouldHold = slices.ContainsFunc(m.spec.Tripwires(m.of.Scenario.Rules), func(t event.Tripwire) bool {
			return t.Hold && t.Rule == e.Rule && (t.Rule != "" || t.Path == e.Canary)
		})
	}
	if e.Held {
		m.held.Store(true)
	}
	m.containers.Mark(&e)
	m.sense(e)
}
