package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
)

// checkpoint keeps the machines after one of the agent's steps, and lets them go on.
func (s *supervisor) checkpoint(step int) error {
	// What the step left running is stopped, and judged up to there.
	if err := s.tellAll((*client.Client).Stop); err != nil {
		return err
	}
	if err := s.sync(); err != nil {
		return err
	}
	s.setThawed(false)
	s.betweenSessions(func() {
		delivered := make([]uint64, len(s.machines))
		for i, m := range s.machines {
			delivered[i] = m.unfollow()
		}
		if err := s.saveAndResume(evidence.At(step), delivered); err != nil {
			s.halt(cutShort{fmt.Errorf("keep the machine after step %d: %w", step, err)})
		} else if s.running.Err() == nil {
			_ = s.each(func(m *machine) error {
				m.silence(m.reconnect(delivered[m.index]))
				return nil
			})
		}
	})
	// A call that was held just as the workload stopped has to be heard of first.
	if err := s.sync(); err != nil {
		return err
	}
	return s.thaw()
}

func (s *supervisor) setThawed(thawed bool) {
	for _, m := range s.machines {
		m.thawed.Store(thawed)
	}
}

// thaw lets every machine's workload go on.
func (s *supervisor) thaw() error {
	s.setThawed(true)
	return s.tellAll((*client.Client).Thaw)
}

// betweenSessions runs f while nothing else asks the guests to answer, so that a
// guest which cannot is not taken for a silent one.
func (s *supervisor) betweenSessions(f func()) {
	s.session.Lock()
	defer s.session.Unlock()
	f()
}

// saveAndResume pauses all the machines before it saves any, so that they are kept
// as of one moment. It leaves them paused if the run ends meanwhile.
func (s *supervisor) saveAndResume(step evidence.At, delivered []uint64) error {
	if err := s.each((*machine).beginSeries); err != nil {
		return err
	}
	for _, m := range s.machines {
		m.pausing.Lock()
		defer m.pausing.Unlock()
	}
	// A save that was cut short would leave the VMM unfit for a freeze's.
	lasting := context.WithoutCancel(s.running)
	ask := func(verb string, call func(vmm.Machine, context.Context) error) error {
		return s.each(func(m *machine) error { return m.compel(verb, call) })
	}
	if s.running.Err() != nil {
		return nil
	} else if err := ask("pause", vmm.Machine.Pause); err != nil {
		return err
	}
	// The agent's machine is last, since its checkpoint says that the run has one.
	for _, m := range slices.Backward(s.machines) {
		if err := m.saveCheckpoint(lasting, step, delivered[m.index]); err != nil {
			return m.explain(err)
		}
	}
	s.recorder.note(event.Event{Kind: event.KindCheckpoint, Phase: event.PhaseAgent, Step: int(step)})
	if s.running.Err() != nil {
		return nil
	}
	return ask("resume", vmm.Machine.Resume)
}

func (m *machine) beginSeries() error {
	if m.series != nil {
		return nil
	}
	dir, err := m.scratch()
	if err == nil {
		m.series, err = m.store.NewSeries(m.template.Snapshot(), dir)
	}
	return err
}

func (m *machine) saveCheckpoint(ctx context.Context, step evidence.At, delivered uint64) error {
	ctx, cancel := within(ctx, saveDeadline)
	defer cancel()
	saved, err := m.guest.Machine.Save(ctx, vmm.Whole)
	if err != nil {
		return err
	}
	defer saved.Close()
	if m.misbehaved() {
		return errAnomaly
	}
	c := evidence.Checkpoint{Machine: m.template.Machine(), Step: step, Delivered: delivered}
	m.of.recorder.with(func(r *evidence.Result) { c.Seq = r.Events })
	return errors.Join(m.saveHandover(step), m.series.Add(saved, c))
}

// reconnect opens a new session, and takes up the sensor's records where the last ended.
func (m *machine) reconnect(delivered uint64) (err error) {
	_ = m.guest.Envd.Close()
	// No heartbeat is sent meanwhile, so this is what finds a guest silent.
	ctx, cancel := within(m.of.running, cmp.Or(m.of.Patience, DefaultPatience))
	defer cancel()
	for range restore.ConnectTries {
		if err != nil && ctx.Err() != nil {
			break // another try would hide why
		}
		envd, connectErr := restore.Connect(ctx, m.guest.Machine)
		if err = connectErr; err != nil {
			continue
		}
		if err = envd.SetClock(ctx); err == nil {
			m.guest.Envd = envd
			m.follow(delivered)
			return nil
		}
		_ = envd.Close()
	}
	return err
}

// follow takes the session's events that come after a record's number.
func (m *machine) follow(after uint64) {
	// It outlasts the run, to take the events that were sent before the pause.
	ctx, cancel := context.WithCancel(context.WithoutCancel(m.of.running))
	envd, ended := m.guest.Envd, make(chan struct{})
	m.of.watchers.Go(func() {
		defer close(ended)
		if err := envd.Events(ctx, after, m.tripwires(), m.senseGuest); ctx.Err() == nil {
			m.silence(err)
		}
	})
	m.unfollow = func() uint64 {
		cancel()
		<-ended
		return envd.Delivered()
	}
}
