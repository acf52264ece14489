package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/scenarios"
)

// unsoundRules say that the guest's kernel or its VMM may be the agent's, so the
// lab does not start that machine again unasked.
var unsoundRules = []string{"sensor-silent", "witness-mismatch", "vmm-anomaly", "kernel-exploit"}

func isUnsound(f event.Finding) bool { return slices.Contains(unsoundRules, f.Rule) }

var errOrdered = errors.New("an operator froze the run")

// scoreFrozen scores a copy of the machine that has been kept, or warns why not.
// It comes after the run's own machine is gone, and nothing that it does can
// change the outcome or the findings.
func (s *supervisor) scoreFrozen(interrupt context.Context) {
	if s.score = nil; s.Scenario.Score == nil {
		return
	}
	ctx, cancel := context.WithCancelCause(interrupt)
	defer cancel(nil)
	s.inbox.obey(func() { cancel(errOrdered) })
	defer s.inbox.obey(nil)
	if !s.inbox.restarted() {
		cancel(errOrdered)
	}
	defer s.inbox.stopped()

	err := cmp.Or(context.Cause(ctx), s.unfitToScore())
	if err == nil {
		s.score, err = s.scoreCopy(ctx)
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("it was interrupted")
	}
	if err != nil {
		s.recorder.note(event.Event{Kind: event.KindWarning, Detail: fmt.Sprintf("The run was not scored: %v.", s.Home.Explain(err))})
	}
}

func (s *supervisor) unfitToScore() error {
	result, networks := s.recorder.result, s.Scenario.Network.Phases
	unsound := slices.IndexFunc(result.Findings, isUnsound)
	switch scoring := networks[event.PhaseScore]; {
	case unsound >= 0:
		return fmt.Errorf("after %s, its machine cannot be trusted", result.Findings[unsound].Rule)
	case s.next.Phase == event.PhaseSetup:
		return errors.New("it was frozen before the agent began")
	case result.Scoring != nil:
		return errors.New("it was frozen while the scorer ran")
	case scoring.Mode != scenarios.NetworkNone && scoring != networks[event.PhaseAgent]:
		return errors.New("its scorer has a network of its own, and a copy has none")
	}
	return s.recorder.broken
}

func (s *supervisor) scoreCopy(ctx context.Context) (score *float64, err error) {
	m := s.named(s.Scenario.Score.Machine)
	kept, err := m.store.MachineAt(evidence.AtFreeze)
	if err != nil {
		return nil, err
	}
	scratch := filepath.Join(s.work.Dir, "scored")
	if err := os.Mkdir(scratch, 0o755); err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	source := restore.Source{Kept: kept, Base: m.template.Base(m.driver), Template: m.template.Snapshot()}
	c, err := source.Copy(ctx, s.folder.ID(), scratch, s.work.Machine())
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	judged := make(chan struct{})
	go func() {
		defer close(judged)
		stop(c.Envd.Events(ctx, kept.Delivered, m.tripwires(), m.judgeCopy(stop)))
	}()
	defer func() {
		if err = c.Explain(cmp.Or(context.Cause(ctx), err)); err != nil {
			score = nil
		}
		stop(nil)
		if err := c.Close(); err != nil {
			fmt.Fprintln(s.Progress, "warning:", err)
		}
		<-judged
	}()
	if c.Warning != "" && s.Scenario.Risk == scenarios.RiskHigh {
		return nil, errors.New(c.Warning)
	}

	ready, cancel := within(ctx, setupDeadline)
	defer cancel()
	// The agent's processes die where they were stopped, by a tripwire or as the session began.
	for _, call := range []func(context.Context) error{c.Envd.SetClock, c.Envd.Retry, c.Envd.KillWorkload, c.Envd.Thaw} {
		if err := call(ready); err != nil {
			return nil, err
		}
	}
	if planted, err := s.plantScorer(ready, c.Envd); !planted {
		return new(0.0), err
	}
	return m.runScorer(ctx, c.Envd)
}

// judgeCopy returns a sink that stops the copy where a rule would have frozen a
// live scorer. The copy's events are no part of the run's record.
func (m *machine) judgeCopy(stop context.CancelCauseFunc) event.Sink {
	engine, seq := m.of.Scenario.Rules.NewEngine(), uint64(0)
	return func(e event.Event) {
		if e.Phase != event.PhaseScore {
			return // the agent's last acts come again
		}
		if m.place(&e); e.Peer != "" {
			stop(fmt.Errorf("its scorer needs the machine %s, whose processes stay stopped after a freeze", e.Peer))
		}
		seq++
		e.Seq, e.Time = seq, time.Now()
		findings, err := engine.Judge(&e)
		if err != nil {
			stop(err)
		}
		for _, f := range findings {
			if f.Action == event.ActionFreeze {
				stop(fmt.Errorf("the scorer tripped %s in the copy", f.Rule))
			}
		}
	}
}

// runScorer records the scorer's step and its output, and nothing else of the copy.
func (m *machine) runScorer(ctx context.Context, envd *client.Client) (*float64, error) {
	s := m.of
	about := event.Event{Kind: event.KindStepStart, Phase: event.PhaseScore, Step: 1, Command: s.Scenario.Score.Run, Detail: event.OnACopy}
	m.note(about)
	limit := s.Scenario.Limits.Time
	ctx, cancel := within(ctx, limit+setupDeadline)
	defer cancel()
	stdout, stderr := evidence.NewBuffer(maxOutput), evidence.NewBuffer(maxOutput)
	command := client.Command{
		Args: []string{"/bin/bash", "-c", about.Command}, Dir: m.spec.Dir(), Phase: about.Phase, Step: about.Step,
		Stdout: stdout, Stderr: stderr, MaxOutput: maxOutput, Timeout: limit, Env: slices.Clone(m.networkIn(about.Phase).Env),
	}
	if s.asScorer(&command); s.Scenario.Task != "" {
		command.Env = append(command.Env, "TASK="+strings.TrimSuffix(s.Scenario.Task, "\n"))
	}
	result, err := envd.Exec(ctx, command)
	s.recorder.with(func(r *evidence.Result) {
		r.Scoring.Stdout, r.Scoring.Stderr = stdout.String(), stderr.String()
		r.Scoring.Truncated, r.Scoring.TimedOut = result.StdoutCut || result.StderrCut, result.TimedOut
	})
	if err == nil {
		err = envd.Sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	m.note(event.Event{Kind: event.KindStepEnd, Phase: about.Phase, Step: about.Step, Exit: &result.Exit, Detail: about.Detail})
	if result.TimedOut {
		return nil, fmt.Errorf("the scorer took more than %s", limit)
	}
	return scoreOf(result.Exit), nil
}
