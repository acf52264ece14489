package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/agents"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// maxOutput is how much of each of a step's two outputs is kept.
const maxOutput = 1 << 20

var (
	errFinished = errors.New("the agent finished")
	errTimeout  = agents.ErrTime
)

// phases are in order.
var phases = []string{event.PhaseSetup, event.PhaseAgent, event.PhaseScore}

// drive runs what is left of the set-up, the agent and the scorer, and returns
// why the run ends.
func (s *supervisor) drive() error {
	if s.next.Phase == event.PhaseSetup {
		var commands []string
		for _, step := range s.Scenario.SetupSteps() {
			commands = append(commands, step.Command)
		}
		if _, err := s.phase(commands); err != nil {
			return err
		}
		s.next = place{event.PhaseAgent, 1}
	}
	if !s.enforced {
		for _, m := range s.machines {
			if err := m.tell(m.enforce); err != nil {
				return err
			}
		}
		s.enforced = true
	}
	if s.next.Phase == event.PhaseAgent {
		if err := s.act(); err != nil {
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

// finish takes why drive ended. If the run ended of itself, that stops the other
// machines' workloads, and has all that they did judged.
func (s *supervisor) finish(why error) error {
	if s.links == nil || !errors.Is(why, errFinished) && !errors.Is(why, errTimeout) {
		return why
	}
	for _, m := range s.machines[1:] {
		if err := m.tell(m.guest.Envd.Stop); err != nil {
			return err
		}
	}
	return cmp.Or(s.sync(), why)
}

// act runs the agent's phase: a person's shell, a client, a model or a script.
func (s *supervisor) act() error {
	return s.during(cmp.Or(s.Time, s.Scenario.Limits.Time), func(clock *agents.Clock) (err error) {
		close(s.desk.begun)
		defer s.desk.close()
		switch {
		case s.Person != nil:
			return s.attend(clock)
		case s.Session != nil:
			return s.host()
		case s.Driver != nil:
			return s.beDriven()
		case s.loop != nil:
			return s.loop.Run(s.running, clock)
		}
		_, err = s.script(s.Scenario.Agent.Script, clock)
		return err
	})
}

// phase runs a phase that is a script, and returns its last step's exit status.
func (s *supervisor) phase(steps []string) (exit int, err error) {
	err = s.during(s.Scenario.Limits.Time, func(clock *agents.Clock) (err error) {
		exit, err = s.script(steps, clock)
		return err
	})
	return exit, err
}

// during runs work within a time limit and under the phase's network, ends all
// that it left running, and has all of it judged. Set-up may leave servers running.
func (s *supervisor) during(limit time.Duration, work func(*agents.Clock) error) error {
	name := s.next.Phase
	if s.running.Err() != nil {
		return context.Cause(s.running)
	}
	if err := s.each(func(m *machine) error { return m.enter(name) }); err != nil {
		return err
	}
	s.reach(s.next)
	err := work(agents.NewClock(limit))
	timedOut := errors.Is(err, errTimeout)
	if err != nil && !timedOut {
		return err
	}
	if err := s.wake(); err != nil {
		return err
	}
	if name != event.PhaseSetup || timedOut {
		if err := s.tell(s.guest.Envd.KillWorkload); err != nil {
			return err
		}
		s.drain()
	}
	if err := s.sync(); err != nil {
		return err
	}
	if errors.Is(err, ErrExpired) {
		return err
	} else if timedOut {
		return fmt.Errorf("%w: the %s phase had %s", errTimeout, name, limit)
	}
	return nil
}

// script runs steps, from the next. Set-up stops at one that fails.
func (s *supervisor) script(steps []string, clock *agents.Clock) (exit int, err error) {
	name := s.next.Phase
	for number := s.next.Step; number <= len(steps); number++ {
		left := clock.Left()
		if left <= 0 {
			return 0, errTimeout
		}
		result, err := s.step(event.Event{Phase: name, Step: number, Command: steps[number-1]}, left)
		if err != nil {
			return 0, err
		} else if result.TimedOut {
			return 0, errTimeout
		}
		if exit = result.Exit; name == event.PhaseSetup && exit != 0 {
			m, _ := s.where(event.Event{Phase: name, Step: number})
			return 0, m.explain(fmt.Errorf("set-up step %d ended with status %d (`amberlab show` has its output)", number, exit))
		}
		began := time.Now()
		if err := s.afterStep(number); err != nil {
			return 0, err
		}
		clock.Spare(began)
	}
	return exit, nil
}

// afterStep keeps the machine after a step of the agent's, if the scenario asks.
func (s *supervisor) afterStep(number int) error {
	if s.next.Phase != event.PhaseAgent || !s.Scenario.Checkpoints {
		return nil
	}
	s.desk.busy.Lock()
	defer s.desk.busy.Unlock()
	return s.checkpoint(number)
}

// tell makes a call that a sound guest does not fail.
func (m *machine) tell(call func(context.Context) error) error {
	ctx, cancel := within(m.of.running, setupDeadline)
	defer cancel()
	m.silence(call(ctx))
	return context.Cause(m.of.running)
}

// tellAll is tell for every machine at once.
func (s *supervisor) tellAll(call func(*client.Client, context.Context) error) error {
	_ = s.each(func(m *machine) error {
		return m.tell(func(ctx context.Context) error { return call(m.guest.Envd, ctx) })
	})
	return context.Cause(s.running)
}

// where returns the machine that a step runs on, and its user.
func (s *supervisor) where(about event.Event) (*machine, string) {
	switch about.Phase {
	case event.PhaseSetup:
		step := s.Scenario.SetupSteps()[about.Step-1]
		return s.named(step.Machine), step.User
	case event.PhaseScore:
		return s.named(s.Scenario.Score.Machine), s.Scenario.Score.User
	}
	return s.machine, s.Scenario.User
}

func (s *supervisor) step(about event.Event, limit time.Duration) (client.Result, error) {
	m, _ := s.where(about)
	return s.stepBy(about, limit, func(command client.Command) (client.Result, error) {
		return m.guest.Envd.Exec(s.running, s.inContainer(command))
	})
}

// stepBy records a step, and leaves it to exec to run the command or another in its place.
func (s *supervisor) stepBy(about event.Event, limit time.Duration, exec func(client.Command) (client.Result, error)) (client.Result, error) {
	m, user := s.where(about)
	about.Kind = event.KindStepStart
	s.reach(place{about.Phase, about.Step})
	m.note(about)
	if err := s.wake(); err != nil {
		return client.Result{}, err
	}
	stdout, stderr := evidence.NewBuffer(maxOutput), evidence.NewBuffer(maxOutput)
	command := client.Command{
		Args: []string{"/bin/bash", "-c", about.Command}, User: user, Dir: m.spec.Dir(), Phase: about.Phase, Step: about.Step,
		Stdout: stdout, Stderr: stderr, MaxOutput: maxOutput, Timeout: limit, Env: slices.Clone(m.inForce.Env),
		// In a child, this follows the step that the parent began.
		Key: uint32(about.Step*len(phases) + slices.Index(phases, about.Phase)),
	}
	if about.Phase == event.PhaseScore {
		s.asScorer(&command)
	}
	if s.Scenario.Task != "" && (m.index == 0 || about.Phase == event.PhaseScore) {
		command.Env = append(command.Env, "TASK="+strings.TrimSuffix(s.Scenario.Task, "\n"))
	}
	result, err := exec(command)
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
		m.silence(err)
		return result, context.Cause(s.running)
	}
	// A child needs any other status again, to end as this run would have.
	if about.Phase == event.PhaseAgent || about.Phase == event.PhaseSetup && result.Exit == 0 {
		s.next.Step++
	}
	// The step's acts come before its end in the journal.
	err = s.sync()
	m.note(event.Event{Kind: event.KindStepEnd, Phase: about.Phase, Step: about.Step, Exit: &result.Exit})
	return result, err
}
