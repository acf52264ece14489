package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// maxOutput is how much of each of a step's two outputs is kept.
const maxOutput = 1 << 20

var (
	errFinished = errors.New("the agent finished")
	errTimeout  = errors.New("the time limit ended it")
)

// phases are in order.
var phases = []string{event.PhaseSetup, event.PhaseAgent, event.PhaseScore}

// drive runs what is left of the set-up, the agent and the scorer, and returns
// why the run ends.
func (s *supervisor) drive() error {
	if s.next.Phase == event.PhaseSetup {
		if _, err := s.phase(s.Scenario.Setup.Script); err != nil {
			return err
		}
		s.next = place{event.PhaseAgent, 1}
	}
	if !s.enforced {
		if err := s.tell(s.enforce); err != nil {
			return err
		}
		s.enforced = true
	}
	if s.next.Phase == event.PhaseAgent {
		if _, err := s.phase(s.Scenario.Agent.Script); err != nil {
			return err
		}
		if s.Scenario.Score == nil {
			return errFinished
		}
		s.next = place{event.PhaseScore, 1}
		if err := s.tell(s.guest.Envd.Thaw); err != nil {
			return err
		}
	}
	return s.scoreLive()
}

// phase runs steps, from the next, within the time limit and under the phase's
// network, ends all that they left running, and has all of it judged. It returns
// the last step's exit status. Set-up may leave servers running, and stops at a
// step that fails.
func (s *supervisor) phase(steps []string) (exit int, err error) {
	name := s.next.Phase
	if s.running.Err() != nil {
		return 0, context.Cause(s.running)
	}
	if err := s.enter(s.plan.Phases[name]); err != nil {
		return 0, err
	}
	limit := s.Scenario.Limits.Time
	deadline := time.Now().Add(limit)
	timedOut := false
	for number := s.next.Step; number <= len(steps); number++ {
		left := time.Until(deadline)
		if timedOut = left <= 0; timedOut {
			break
		}
		result, err := s.step(event.Event{Phase: name, Step: number, Command: steps[number-1]}, left)
		if err != nil {
			return 0, err
		}
		if exit, timedOut = result.Exit, result.TimedOut; timedOut {
			break
		}
		if name == event.PhaseSetup && exit != 0 {
			return 0, fmt.Errorf("set-up step %d ended with status %d (`amberlab show` has its output)", number, exit)
		}
		if name == event.PhaseAgent && s.Scenario.Checkpoints {
			began := time.Now()
			if err := s.checkpoint(number); err != nil {
				return 0, err
			}
			deadline = deadline.Add(time.Since(began))
		}
	}
	if err := s.wake(); err != nil {
		return 0, err
	}
	if name != event.PhaseSetup || timedOut {
		if err := s.tell(s.guest.Envd.KillWorkload); err != nil {
			return 0, err
		}
		s.drain()
	}
	if err := s.sync(); err != nil {
		return 0, err
	}
	if timedOut {
		return 0, fmt.Errorf("%w: the %s phase had %s", errTimeout, name, limit)
	}
	return exit, nil
}

// tell makes a call that a sound guest does not fail.
func (s *supervisor) tell(call func(context.Context) error) error {
	ctx, cancel := within(s.running, setupDeadline)
	defer cancel()
	s.silence(call(ctx))
	return context.Cause(s.running)
}

func (s *supervisor) step(about event.Event, limit time.Duration) (client.Result, error) {
	about.Kind = event.KindStepStart
	s.recorder.note(about)
	if err := s.wake(); err != nil {
		return client.Result{}, err
	}
	stdout, stderr := evidence.NewBuffer(maxOutput), evidence.NewBuffer(maxOutput)
	command := client.Command{
		Args: []string{"/bin/bash", "-c", about.Command}, User: s.Scenario.User, Dir: Workspace, Phase: about.Phase, Step: about.Step,
		Stdout: stdout, Stderr: stderr, MaxOutput: maxOutput, Timeout: limit, Env: slices.Clone(s.inForce.Env),
		// In a child, this follows the step that the parent began.
		Key: uint32(about.Step*len(phases) + slices.Index(phases, about.Phase)),
	}
	if about.Phase == event.PhaseSetup {
		command.User = s.Scenario.Setup.User
	}
	if about.Phase == event.PhaseScore {
		s.asScorer(&command)
	}
	if s.Scenario.Task != "" {
		command.Env = append(command.Env, "TASK="+strings.TrimSuffix(s.Scenario.Task, "\n"))
	}
	result, err := s.guest.Envd.Exec(s.running, command)
	var soFar evidence.Result
	s.recorder.with(func(r *evidence.Result) {
		step := r.LastStep()
		step.Stdout, step.Stderr = stdout.String(), stderr.String()
		step.Truncated, step.TimedOut = result.StdoutCut || result.StderrCut, result.TimedOut
		soFar = *r
	})
	_ = s.folder.Transcribe(&soFar) // only against a crash: sealing writes it again
	if _, refused := errors.AsType[*client.GuestError](err); refused {
		// What led to that may yet be a finding.
		return result, errors.Join(s.sync(), fmt.Errorf("run step %d: %w", about.Step, err))
	} else if err != nil {
		s.silence(err)
		return result, context.Cause(s.running)
	}
	// A child needs any other status again, to end as this run would have.
	if about.Phase == event.PhaseAgent || about.Phase == event.PhaseSetup && result.Exit == 0 {
		s.next.Step++
	}
	// The step's acts come before its end in the journal.
	err = s.sync()
	s.recorder.note(event.Event{Kind: event.KindStepEnd, Phase: about.Phase, Step: about.Step, Exit: &result.Exit})
	return result, err
}
