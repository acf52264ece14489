package cli

import (
	"context"
	"fmt"

	"amberlab/lab/host"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

func (f *runFlags) options(a *app) (run.Options, error) {
	labels, err := f.labelMap()
	if f.time < 0 {
		err = badInputf("--time %s is not a time limit (write it as in 90s or 1h)", f.time)
	}
	return run.Options{
		Home: a.home, VMM: f.vmm, Labels: labels, Observe: f.observe, Progress: a.stderr, Model: f.model, ModelURL: f.modelURL, Time: f.time,
	}, err
}

// loadScenario reads a file, or a built-in scenario.
func (a *app) loadScenario(name, vmmName string) (*scenarios.Scenario, error) {
	s, err := scenarios.Open(name)
	if err != nil {
		return nil, badInput{err}
	}
	if _, err := run.WithImages(a.home, s); err != nil {
		return nil, err
	}
	return s, run.Check(s, vmmName)
}

// scenario is loadScenario, with the agent that the flags choose.
func (f *runFlags) scenario(a *app, name string) (*scenarios.Scenario, error) {
	s, err := a.loadScenario(name, f.vmm)
	if err != nil {
		return nil, err
	}
	if s, err = s.WithAgent(f.agent); err != nil {
		return nil, badInput{err}
	}
	return s, nil
}

func (a *app) runHere(ctx context.Context, flags *runFlags, name string) error {
	options, err := flags.options(a)
	if err != nil {
		return err
	}
	if options.Scenario, err = flags.scenario(a, name); err != nil {
		return err
	}
	return a.runAndReport(ctx, options)
}

func (a *app) runAndReport(ctx context.Context, options run.Options) error {
	result, err := a.runScenario(ctx, options)
	if err != nil {
		return err
	}
	return a.reportOutcome(result)
}

// runScenario runs one scenario, and tells of it as it goes.
func (a *app) runScenario(ctx context.Context, options run.Options) (*evidence.Result, error) {
	surviveClosedPipes()
	// A terminal that has stopped reading must not hold up the rules, so lines
	// that it has no room for are dropped.
	news, told := make(chan event.Event, 1024), make(chan struct{})
	attended := false
	options.Watch = func(e event.Event) {
		// From there on, the screen is the shell's.
		attended = attended || options.Person != nil && e.Kind == event.KindStepStart && e.Phase == event.PhaseAgent
		if attended || !isNews(&e) {
			return
		}
		select {
		case news <- e:
		default:
		}
	}
	go func() {
		defer close(told)
		for e := range news {
			a.tell(&e)
			if e.Kind == event.KindRunStart {
				a.startIndexer()
			}
		}
	}()
	defer a.keepShipping()()
	result, err := run.Run(ctx, options)
	close(news)
	<-told
	return result, err
}

// prepare readies the home for a command that starts a machine.
func (a *app) prepare(ctx context.Context, purpose string) error {
	if err := host.NeedRoot(purpose); err != nil {
		return err
	}
	if err := a.home.Create(); err != nil {
		return err
	}
	a.reclaim(ctx)
	return nil
}

func (a *app) reclaim(ctx context.Context) {
	if err := run.Reclaim(ctx, a.home); err != nil {
		fmt.Fprintln(a.stderr, "warning:", event.PrintableLines(err.Error()))
	}
}
