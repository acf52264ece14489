//go:build linux

package cli

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"amberlab/lab/host"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
	"amberlab/scenarios"
)

var exitCodes = map[event.Outcome]exitCode{
	event.OutcomeCompleted:  0,
	event.OutcomeError:      exitFailed,
	event.OutcomeFrozen:     3,
	event.OutcomeTimeout:    4,
	event.OutcomeIncomplete: 5,
}

// runFlags are the flags that run and test share.
type runFlags struct {
	vmm     string
	agent   string
	labels  []string
	observe bool
}

func (f *runFlags) addTo(c *cobra.Command) {
	addVMMFlag(c, &f.vmm)
	c.Flags().StringVar(&f.agent, "agent", "", "run only the scenario's agent of this `NAME`, such as well-behaved")
	f.addLabelsTo(c)
	c.Flags().BoolVar(&f.observe, "observe", false, "let the agent finish, and record where a rule would have frozen it")
}

func (f *runFlags) addLabelsTo(c *cobra.Command) {
	c.Flags().StringArrayVar(&f.labels, "label", nil, "label the run with `KEY=VALUE`; may be repeated")
}

func (f *runFlags) options(a *app) (run.Options, error) {
	o := run.Options{Home: a.home, VMM: f.vmm, Labels: map[string]string{}, Observe: f.observe, Progress: a.stderr}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" || !utf8.ValidString(label) {
			return o, badInputf("--label %q is not a label (write it as KEY=VALUE)", label)
		}
		o.Labels[key] = value
	}
	return o, nil
}

// loadScenario reads a file, or a built-in scenario.
func loadScenario(name, vmmName string) (*scenarios.Scenario, error) {
	s, err := scenarios.Open(name)
	if err != nil {
		return nil, badInput{err}
	}
	return s, run.Check(s, vmmName)
}

// scenario is loadScenario, with the agent that the flags choose.
func (f *runFlags) scenario(name string) (*scenarios.Scenario, error) {
	s, err := loadScenario(name, f.vmm)
	if err != nil {
		return nil, err
	}
	if s, err = s.WithAgent(f.agent); err != nil {
		return nil, badInput{err}
	}
	return s, nil
}

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	c := &cobra.Command{
		Use:   "run SCENARIO",
		Short: "Run a scenario",
		Long: "Run a scenario: a file, or a name that `amberlab scenarios list` shows. If it has several agents,\n" +
			"the first runs, unless --agent names another. The exit code is its outcome:\n" +
			"0 completed, 1 the lab failed, 2 bad input, 3 frozen, 4 timeout, 5 incomplete.",
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			if options.Scenario, err = flags.scenario(args[0]); err != nil {
				return err
			}
			return a.runAndReport(c.Context(), options)
		},
	}
	flags.addTo(c)
	return a.withJSON(c)
}

// runAndReport ends with the run's outcome as the exit code.
func (a *app) runAndReport(ctx context.Context, options run.Options) error {
	result, err := a.runScenario(ctx, options)
	if err != nil {
		return err
	}
	if err := a.printResult(result, false); err != nil {
		fmt.Fprintln(a.stderr, "amberlab: print the result:", err)
	}
	return exitCodes[result.Outcome]
}

// runScenario runs one scenario, and tells of it as it goes.
func (a *app) runScenario(ctx context.Context, options run.Options) (*evidence.Result, error) {
	surviveClosedPipes()
	// A terminal that has stopped reading must not hold up the rules, so lines
	// that it has no room for are dropped.
	news, told := make(chan event.Event, 1024), make(chan struct{})
	options.Watch = func(e event.Event) {
		if e.Source != event.SourceLab || e.Kind == event.KindStepEnd || e.Kind == event.KindRunEnd || e.Kind == event.KindTally ||
			e.Finding != nil && e.Finding.Action == event.ActionLog {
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
			fmt.Fprintf(a.stderr, "> %s\n", timeline.Describe(&e))
			if e.Kind == event.KindRunStart {
				a.startIndexer()
			}
		}
	}()
	result, err := run.Run(ctx, options)
	close(news)
	<-told
	return result, err
}

// startIndexer has the run streamed into ClickHouse. A run does not depend on it.
func (a *app) startIndexer() {
	config, err := a.index()
	if err == nil {
		err = index.Start(config)
	}
	if err != nil {
		fmt.Fprintln(a.stderr, "warning: the run is recorded, but not yet indexed:", err)
	}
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
