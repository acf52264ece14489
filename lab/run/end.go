package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/vmm"
)

const saveDeadline = 15 * time.Minute

// end waits for the guest to be stopped, keeps it if a rule says so, and seals
// the evidence. An interrupt cuts short only the scoring of a copy.
func (s *supervisor) end(interrupt context.Context) (*evidence.Result, error) {
	ctx, why := context.WithoutCancel(s.running), context.Cause(s.running)
	var shutErr, keepErr error
	if s.guest != nil {
		stop := <-s.stopped
		shutErr, keepErr = stop.shut, s.settle(ctx, stop)
	}
	if err := errors.Join(shutErr, s.release()); err != nil && errors.Is(why, errFinished) {
		why = err
	} else if err != nil {
		fmt.Fprintln(s.Progress, "warning:", err)
	}
	if s.reportAnomaly() && !s.pauser.kept {
		keepErr = errAnomaly
	}
	// Detaching waits for every CPU, which nothing else need wait for.
	go s.witness.watch.Close()
	if s.pauser.kept && keepErr == nil {
		s.scoreFrozen(interrupt)
	} else if outcome, _ := s.outcome(why, keepErr); outcome != event.OutcomeCompleted && outcome != event.OutcomeIncomplete {
		s.score = nil
	}
	_ = os.Remove(s.reserve()) // sealing says so if it still lacks room

	r := s.recorder
	outcome, reason := s.outcome(why, keepErr)
	for _, tally := range r.engine.Tallies() {
		r.record(tally)
	}
	r.record(r.result.End(outcome, reason, s.score))
	if err := r.journal.Close(); err != nil {
		return nil, fmt.Errorf("close the journal of run %s: %w", r.result.ID, err)
	}
	return r.result, s.folder.SealAs(s.key, r.result, r.journal.Position())
}

// settle has the stopped guest's last events judged, and saves the machine if
// any finding calls for it. Its error says why it was not saved.
func (s *supervisor) settle(ctx context.Context, stop stopped) error {
	s.noteUnheard(stop.unheard)
	err := stop.pause
	paused := func() bool { return err == nil && s.recorder.freezer() != nil }
	noted := paused()
	if noted {
		s.recorder.note(event.Event{Kind: event.KindPause})
	}

	_ = s.guest.Envd.Close()
	s.watchers.Wait()
	s.closeSensors()
	if s.misbehaved() {
		return errAnomaly
	}
	if err == nil {
		s.keepMetrics(ctx)
	}
	if !paused() {
		return err
	}
	if !noted {
		s.recorder.note(event.Event{Kind: event.KindPause})
	}
	return s.keep(ctx, stop.unasked)
}

func (s *supervisor) noteUnheard(err error) {
	if err != nil {
		s.recorder.note(event.Event{Kind: event.KindLoss, Detail: "the guest's last events were not collected: " + err.Error()})
	}
}

func (s *supervisor) keep(ctx context.Context, unasked bool) error {
	ctx, cancel := context.WithTimeout(ctx, saveDeadline)
	defer cancel()
	saved, err := s.guest.Machine.Save(ctx)
	if err != nil {
		return err
	}
	defer saved.Close()
	if s.misbehaved() {
		return errAnomaly
	}
	if err := s.folder.SaveSnapshot(saved, s.template.Snapshot(), s.template.Machine(), s.guest.Envd.Delivered()); err != nil {
		return err
	}
	s.pauser.kept = true
	if unasked {
		s.noteUnheard(s.hearLastWords(ctx, saved.Memory))
	}
	s.recorder.note(event.Event{Kind: event.KindSnapshot})
	if err := s.saveHandover(evidence.AtFreeze); err != nil {
		s.recorder.note(event.Event{Kind: event.KindWarning, Detail: err.Error()})
	}
	return nil
}

// keepMetrics stores the VMM's own counters. No outcome rests on them.
func (s *supervisor) keepMetrics(ctx context.Context) {
	meter, ok := s.guest.Machine.(vmm.Metered)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pauseDeadline)
	defer cancel()
	metrics, err := meter.Metrics(ctx)
	if err == nil {
		err = os.WriteFile(s.folder.Path(evidence.MetricsFile), metrics, 0o644)
	}
	if err != nil {
		fmt.Fprintln(s.Progress, "warning: keep the VMM's metrics:", err)
	}
}

// closeSensors has the network's last events judged. It may be called again.
func (s *supervisor) closeSensors() {
	var errs []error
	if g := s.gateway.Load(); g != nil && s.capture != nil {
		errs = append(errs, g.Close())
	}
	if s.capture != nil {
		errs = append(errs, s.capture.Close())
	}
	s.capture = nil
	if err := errors.Join(errs...); err != nil {
		s.recorder.note(event.Event{Kind: event.KindLoss, Detail: s.Home.Explain(err).Error()})
	}
}

// release ends all that start began.
func (s *supervisor) release() error {
	s.closeSensors()
	var errs []error
	if s.guest != nil {
		errs = append(errs, s.guest.Close())
	}
	if namespace := s.network.Load(); namespace != nil {
		errs = append(errs, namespace.Close())
	}
	if s.series != nil {
		errs = append(errs, s.series.Close())
	}
	if s.console != nil {
		errs = append(errs, s.console.Close())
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
	case freezer != nil && keepErr == nil && s.guest != nil:
		return event.OutcomeFrozen, freezer.Message
	case freezer != nil && keepErr != nil:
		return event.OutcomeIncomplete, fmt.Sprintf("%s The machine could not be kept: %s", freezer.Message, explain(keepErr))
	case broken != nil:
		return event.OutcomeIncomplete, explain(broken)
	case errors.Is(why, context.Canceled):
		return event.OutcomeIncomplete, "it was interrupted"
	case short:
		return event.OutcomeIncomplete, explain(why)
	case errors.Is(why, errTimeout):
		return event.OutcomeTimeout, why.Error()
	case !errors.Is(why, errFinished):
		return event.OutcomeError, explain(why)
	case result.Gaps > 0:
		return event.OutcomeIncomplete, "events were lost, as the loss events of its timeline say"
	}
	return event.OutcomeCompleted, ""
}
