package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"amberlab/envd/client"
	"amberlab/lab/egress"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

// PausedReason is the reason of a run that ended with ErrSuspend.
const PausedReason = "its sandbox was paused"

var (
	// ErrSuspend has a run sealed with its machines kept, for a child to go on from.
	ErrSuspend = fmt.Errorf("%w for now", errFinished)
	// ErrExpired ends a run with the outcome timeout.
	ErrExpired = fmt.Errorf("%w: the sandbox's time to live ran out", errTimeout)
)

// Driver takes the place of a scenario's agent, for a client that makes one call at
// a time. It is called once set-up is done, and first calls Remote.Wake. The agent's
// phase lasts until it returns nil, ErrSuspend or ErrExpired, with no time limit. It
// must return once ctx ends, which is when the guests may not go on, and only when no
// call of the Remote's is under way and each Step has been closed.
type Driver func(ctx context.Context, r *Remote) error

// driven is what a run with a Driver hands over.
type driven struct {
	// Setups counts the steps of set-up, those of the scenario included.
	Setups int `json:"setups"`
	// Allow, unless nil, is what the network has been narrowed to.
	Allow *[]string `json:"allow,omitempty"`
	// Copy says that the machines are a frozen run's, and so have no network.
	Copy bool `json:"copy,omitempty"`

	// widest is the agent's network before any narrowing.
	widest *egress.Phase
}

// Remote is a live run, for as long as its Driver lasts. It is safe for concurrent use.
type Remote struct {
	s *supervisor

	mu sync.Mutex
	// steps, commands and outputs are what the run's result holds: a count, and two sizes.
	steps, commands, outputs int
}

// beDriven runs a Driver as the agent's phase.
func (s *supervisor) beDriven() error {
	if s.lineage == nil {
		s.driven = driven{Setups: len(s.Scenario.SetupSteps()), widest: new(*s.plan.Phases[event.PhaseAgent])}
	}
	err := s.Driver(s.running, &Remote{s: s})
	if s.running.Err() != nil {
		return context.Cause(s.running)
	} else if !errors.Is(err, ErrSuspend) {
		return err
	}
	// What runs is stopped, and judged up to there.
	if err := s.tellAll((*client.Client).Stop); err != nil {
		return err
	}
	s.setThawed(false)
	if err := s.sync(); err != nil {
		return err
	}
	return ErrSuspend
}

func (s *supervisor) handOverDriven() *driven {
	if s.Driver == nil {
		return nil
	}
	return &s.driven
}

// drivenPlan is the plan of a child that has a Driver.
func (s *supervisor) drivenPlan(scenario *scenarios.Scenario, h home.Home, told egress.Told) (*egress.Plan, error) {
	l, id := s.lineage, s.Parent.Run.ID()
	s.driven = *l.Driven
	s.driven.Copy = s.driven.Copy || s.Parent.Link == event.LinkCopy
	switch unsound := slices.IndexFunc(l.result.Findings, isUnsound); {
	case unsound >= 0:
		return nil, Refusal{fmt.Errorf("after %s, the machine of run %s cannot be trusted, so only a person may start it (use `amberlab replay shell`)", l.result.Findings[unsound].Rule, id)}
	case l.result.Freezer() != nil && s.Parent.Link != event.LinkCopy:
		return nil, Refusal{fmt.Errorf("run %s was frozen, and does not go on (ask for a copy)", id)}
	case l.Next.Phase != event.PhaseAgent:
		return nil, Refusal{fmt.Errorf("run %s was frozen in its %s phase (use `amberlab replay shell` to look inside it)", id, l.Next.Phase)}
	}
	if err := s.mayRelease(); err != nil {
		return nil, err
	}
	if s.driven.Copy {
		closed, none := *scenario, &scenarios.Policy{Mode: scenarios.NetworkNone}
		closed.Score, closed.Network.Phases = nil, map[string]*scenarios.Policy{event.PhaseSetup: none, event.PhaseAgent: none, event.PhaseScore: none}
		s.Scenario, s.driven.Allow = &closed, nil
	}
	plan, err := egress.ResumedPlan(s.Scenario, h, told)
	if err != nil {
		return nil, err
	}
	phase := plan.Phases[event.PhaseAgent]
	if s.driven.widest = new(*phase); s.driven.Allow != nil {
		phase.Policy, err = narrow(phase.Policy, *s.driven.Allow)
	}
	return plan, err
}

// rejoin readies a driven child's machine, whose workload is still stopped.
func (m *machine) rejoin(ctx context.Context) error {
	s := m.of
	held := slices.ContainsFunc(s.lineage.Holding, func(t trap) bool { return t.Machine == m.spec.Name })
	// The agent's processes die where they were stopped. The other machines' servers go on.
	if s.Parent.Link == event.LinkCopy && (m.index == 0 || held) {
		if err := m.guest.Envd.KillWorkload(ctx); err != nil {
			return err
		}
	}
	return m.guest.Envd.Reseed(ctx)
}

// MaySuspend fails if the disk may have no room for the machines, which would then be lost.
func (r *Remote) MaySuspend() error { return r.s.Home.Need(r.s.freezeRoom(), "a pause") }

// Wake lets a child's workloads go on.
func (r *Remote) Wake() error { return r.s.wake() }

// Say records events of the client's conversation, after all that the guests have done
// so far. It returns nil if the run may go on.
func (r *Remote) Say(events ...event.Event) error {
	if err := r.s.sync(); err != nil {
		return err
	}
	return r.s.say(events...)
}
