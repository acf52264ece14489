package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/vmm"
	"amberlab/vmm/room"
	"amberlab/vmm/stopwatch"
)

const saveDeadline = 15 * time.Minute

// end waits for the guests to be stopped, keeps them if a rule says so, and seals
// the evidence. An interrupt cuts short only the scoring of a copy.
func (s *supervisor) end(interrupt context.Context) (*evidence.Result, error) {
	ctx, why := context.WithoutCancel(s.running), context.Cause(s.running)
	var shutErr, keepErr error
	s.weighDisk()
	if s.stopped != nil {
		stops := <-s.stopped
		for _, stop := range stops {
			shutErr = errors.Join(shutErr, stop.shut)
		}
		stopwatch.Lap(ctx, "stop the guest")
		keepErr = s.settle(ctx, stops)
	}
	if s.links != nil {
		s.links.Shut()
	}
	if err := errors.Join(shutErr, s.each((*machine).release)); err != nil && errors.Is(why, errFinished) {
		why = err
	} else if err != nil {
		fmt.Fprintln(s.Progress, "warning:", err)
	}
	for _, m := range s.machines {
		if m.reportAnomaly() && !m.pauser.kept {
			keepErr = m.explain(errAnomaly)
		}
		// Detaching waits for every CPU, which nothing else need wait for.
		go m.witness.watch.Close()
	}
	if s.allKept() && keepErr == nil && s.recorder.freezer() != nil {
		s.scoreFrozen(interrupt)
	} else if outcome, _ := s.outcome(why, keepErr); outcome != event.OutcomeCompleted && outcome != event.OutcomeIncomplete {
		s.score = nil
	}

	r := s.recorder
	if r.noteUnstored(); s.starved.Load() && s.allKept() {
		r.note(event.Event{Kind: event.KindWarning, Detail: fmt.Sprintf("The kept disk may not be whole: %v.", errStarved)})
	}
	outcome, reason := s.outcome(why, keepErr)
	for _, tally := range r.engine.Tallies() {
		r.record(tally)
	}
	r.record(r.result.End(outcome, reason, s.score))
	if err := r.journal.Close(); err != nil {
		return nil, fmt.Errorf("close the journal of run %s: %w", r.result.ID, err)
	}
	return r.result, s.withRoom(ctx, func() error { return s.folder.SealAs(s.key, r.result, r.journal.Position()) })
}

func (s *supervisor) allKept() bool {
	return !slices.ContainsFunc(s.machines, func(m *machine) bool { return !m.pauser.kept })
}

// settle has the stopped guests' last events judged, and saves the machines if
// any finding calls for it. Its error says why one was not saved.
func (s *supervisor) settle(ctx context.Context, stops []stopped) error {
	guests := slices.DeleteFunc(slices.Clone(s.machines), func(m *machine) bool { return m.guest == nil })
	noted := make([]bool, len(stops))
	notePauses := func() (frozen bool) {
		frozen = s.recorder.freezer() != nil
		for _, m := range guests {
			if frozen && stops[m.index].pause == nil && !m.misbehaved() && !noted[m.index] {
				noted[m.index] = true
				m.note(event.Event{Kind: event.KindPause})
			}
		}
		return frozen
	}
	for _, m := range guests {
		m.noteUnheard(stops[m.index].unheard)
	}
	notePauses()

	for _, m := range guests {
		_ = m.guest.Envd.Close()
	}
	s.watchers.Wait()
	// A gateway may still be asking every capture to catch up.
	for _, m := range s.machines {
		m.closeGateway()
	}
	for _, m := range s.machines {
		m.closeSensors()
	}
	if !notePauses() {
		// A pause may not use the room that is reserved for freezes.
		return s.keepAll(ctx, stops, errors.Is(context.Cause(s.running), ErrSuspend))
	}
	return s.withRoom(ctx, func() error { return s.keepAll(ctx, stops, true) })
}

// keepAll stores the VMMs' counters, and the machines too if they are frozen. A
// second call does what the first could not.
func (s *supervisor) keepAll(ctx context.Context, stops []stopped, frozen bool) error {
	err := s.each(func(m *machine) error {
		switch stop := stops[m.index]; {
		case m.guest == nil || m.pauser.kept:
			return nil
		case m.misbehaved():
			return errAnomaly
		case stop.pause != nil:
			return stop.pause
		}
		if m.keepMetrics(ctx); !frozen {
			return nil
		}
		return m.keep(ctx, stops[m.index].unasked)
	})
	// The last events of one machine may have held a call that a child must know of.
	for _, m := range s.machines {
		if !m.pauser.kept {
			continue
		}
		if err := m.saveHandover(evidence.AtFreeze); err != nil {
			m.note(event.Event{Kind: event.KindWarning, Detail: err.Error()})
		}
	}
	return err
}

func (m *machine) noteUnheard(err error) {
	if err != nil {
		m.note(event.Event{Kind: event.KindLoss, Detail: "the guest's last events were not collected: " + err.Error()})
	}
}

func (m *machine) keep(ctx context.Context, unasked bool) error {
	ctx, cancel := context.WithTimeout(ctx, saveDeadline)
	defer cancel()
	stopwatch.Lap(ctx, "close the sensors")
	saved, err := m.guest.Machine.Save(ctx, m.template.Snapshot().Memory)
	if err != nil {
		return err
	}
	defer saved.Close()
	stopwatch.Lap(ctx, "the VMM's snapshot")
	if m.misbehaved() {
		return errAnomaly
	}
	if err := m.store.SaveSnapshot(saved, m.template.Snapshot(), m.template.Machine(), m.guest.Envd.Delivered()); err != nil {
		return err
	}
	stopwatch.Lap(ctx, "store the snapshot")
	m.pauser.kept = true
	if unasked {
		m.noteUnheard(m.hearLastWords(ctx, saved.Memory))
	}
	m.note(event.Event{Kind: event.KindSnapshot})
	return nil
}

// keepMetrics stores the VMM's own counters. No outcome rests on them.
func (m *machine) keepMetrics(ctx context.Context) {
	meter, ok := m.guest.Machine.(vmm.Metered)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pauseDeadline)
	defer cancel()
	metrics, err := meter.Metrics(ctx)
	if err == nil {
		path := m.store.Path(evidence.MetricsFile)
		_ = os.Remove(path) // an earlier try's, if it is there
		err = room.WriteFile(path, metrics, 0o644)
	}
	if err != nil {
		fmt.Fprintln(m.of.Progress, "warning: keep the VMM's metrics:", err)
	}
}

// closeGateway may be called again, and so may closeSensors.
func (m *machine) closeGateway() {
	if g := m.gateway.Load(); g != nil && m.capture != nil {
		m.noteLoss(g.Close())
	}
}

// closeSensors has the network's last events judged.
func (m *machine) closeSensors() {
	if m.closeGateway(); m.capture != nil {
		m.noteLoss(m.capture.Close())
		m.capture = nil
	}
}

func (m *machine) noteLoss(err error) {
	if err != nil {
		m.note(event.Event{Kind: event.KindLoss, Detail: m.of.Home.Explain(err).Error()})
	}
}

// release ends all that start began.
func (m *machine) release() error {
	m.closeSensors()
	var errs []error
	if m.guest != nil {
		errs = append(errs, m.guest.Close())
	}
	if namespace := m.network.Load(); namespace != nil {
		errs = append(errs, namespace.Close())
	}
	if m.series != nil {
		errs = append(errs, m.series.Close())
	}
	if m.console != nil {
		errs = append(errs, m.console.Close())
	}
	return errors.Join(errs...)
}

// outcome judges a run that ended for the reason why, once all else is still.
func (s *supervisor) outcome(why, keepErr error) (event.Outcome, string) {
	explain := func(err error) string { return s.Home.Explain(err).Error() }
	result, broken := s.recorder.result, s.recorder.broken
	_, short := errors.AsType[cutShort](why)
	freezer := result.Freezer()
	switch {
	case freezer != nil && keepErr == nil && s.allKept():
		return event.OutcomeFrozen, freezer.Message
	case freezer != nil && keepErr != nil:
		return event.OutcomeIncomplete, fmt.Sprintf("%s The machine could not be kept: %s", freezer.Message, explain(keepErr))
	case broken != nil:
		return event.OutcomeIncomplete, explain(broken)
	case errors.Is(why, context.Canceled):
		return event.OutcomeIncomplete, "it was interrupted"
	case s.starved.Load() && errors.Is(why, errFinished), errors.Is(why, errStarved):
		return event.OutcomeIncomplete, errStarved.Error()
	case s.starved.Load() && !room.SaysFull(why):
		return event.OutcomeIncomplete, fmt.Sprintf("%s; %v", explain(why), errStarved)
	case short:
		return event.OutcomeIncomplete, explain(why)
	case errors.Is(why, errTimeout):
		return event.OutcomeTimeout, why.Error()
	case !errors.Is(why, errFinished):
		return event.OutcomeError, explain(why)
	case errors.Is(why, ErrSuspend) && keepErr != nil:
		return event.OutcomeIncomplete, "The machine could not be kept for a pause: " + explain(keepErr)
	case result.Gaps > 0:
		return event.OutcomeIncomplete, "events were lost, as the loss events of its timeline say"
	case errors.Is(why, ErrSuspend):
		return event.OutcomeCompleted, PausedReason
	}
	return event.OutcomeCompleted, ""
}
