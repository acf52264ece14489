package run

import (
	"context"
	"errors"
	"fmt"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
)

// checkpoint keeps the machine after one of the agent's steps, and lets it go on.
func (s *supervisor) checkpoint(step int) error {
	// What the step left running is stopped, and judged up to there.
	if err := s.tell(s.guest.Envd.Stop); err != nil {
		return err
	}
	if err := s.sync(); err != nil {
		return err
	}
	s.thawed.Store(false)
	s.betweenSessions(func() {
		delivered := s.unfollow()
		if err := s.saveAndResume(evidence.At(step), delivered); err != nil {
			s.halt(cutShort{fmt.Errorf("keep the machine after step %d: %w", step, err)})
		} else if s.running.Err() == nil {
			s.silence(s.reconnect(delivered))
		}
	})
	// A call that was held just as the workload stopped has to be heard of first.
	if err := s.sync(); err != nil {
		return err
	}
	s.thawed.Store(true)
	return s.tell(s.guest.Envd.Thaw)
}

// betweenSessions runs f while nothing else asks the guest to answer, so that a
// guest which cannot is not taken for a silent one.
func (s *supervisor) betweenSessions(f func()) {
	s.session.Lock()
	defer s.session.Unlock()
	f()
}

// saveAndResume leaves the machine paused if the run ends meanwhile.
func (s *supervisor) saveAndResume(step evidence.At, delivered uint64) (err error) {
	if s.series == nil {
		if s.series, err = s.folder.NewSeries(s.template.Snapshot(), s.work.Dir); err != nil {
			return err
		}
	}
	s.pausing.Lock()
	defer s.pausing.Unlock()
	if s.running.Err() != nil {
		return nil
	}
	// A save that was cut short would leave the VMM unfit for a freeze's.
	lasting, machine := context.WithoutCancel(s.running), s.guest.Machine
	ctx, cancel := within(lasting, pauseDeadline)
	defer cancel()
	if err := machine.Pause(ctx); err != nil {
		return err
	}
	ctx, cancel = within(lasting, saveDeadline)
	defer cancel()
	saved, err := machine.Save(ctx)
	if err != nil {
		return err
	}
	defer saved.Close()
	if s.misbehaved() {
		return errAnomaly
	}
	c := evidence.Checkpoint{Machine: s.template.Machine(), Step: step, Delivered: delivered}
	s.recorder.with(func(r *evidence.Result) { c.Seq = r.Events })
	if err := errors.Join(s.saveHandover(step), s.series.Add(saved, c)); err != nil {
		return err
	}
	s.recorder.note(event.Event{Kind: event.KindCheckpoint, Phase: event.PhaseAgent, Step: int(step)})
	if s.running.Err() != nil {
		return nil
	}
	ctx, cancel = within(lasting, pauseDeadline)
	defer cancel()
	return machine.Resume(ctx)
}

// reconnect opens a new session, and takes up the sensor's records where the last ended.
func (s *supervisor) reconnect(delivered uint64) (err error) {
	_ = s.guest.Envd.Close()
	ctx, cancel := within(s.running, setupDeadline)
	defer cancel()
	for range restore.ConnectTries {
		envd, connectErr := restore.Connect(ctx, s.guest.Machine)
		if err = connectErr; err != nil {
			continue
		}
		if err = envd.SetClock(ctx); err == nil {
			s.guest.Envd = envd
			s.follow(delivered)
			return nil
		}
		_ = envd.Close()
	}
	return err
}

// follow takes the session's events that come after a record's number.
func (s *supervisor) follow(after uint64) {
	// It outlasts the run, to take the events that were sent before the pause.
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.running))
	envd, ended := s.guest.Envd, make(chan struct{})
	s.watchers.Go(func() {
		defer close(ended)
		if err := envd.Events(ctx, after, s.tripwires(), s.senseGuest); ctx.Err() == nil {
			s.silence(err)
		}
	})
	s.unfollow = func() uint64 {
		cancel()
		<-ended
		return envd.Delivered()
	}
}
