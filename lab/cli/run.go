package cli

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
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
	detach  bool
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

func (f *runFlags) labelMap() (map[string]string, error) {
	labels := map[string]string{}
	for _, label := range f.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" || !utf8.ValidString(label) {
			return nil, badInputf("--label %q is not a label (write it as KEY=VALUE)", label)
		}
		labels[key] = value
	}
	return labels, nil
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
			switch {
			case a.remote != nil:
				return a.runThere(c.Context(), &flags, args[0])
			case flags.detach:
				return badInputf("--detach leaves a run with a server, and none is named (set %s)", remote.URLVariable)
			}
			return a.runHere(c.Context(), &flags, args[0])
		},
	}
	flags.addTo(c)
	c.Flags().BoolVar(&flags.detach, "detach", false, "with a server: print the run's id, and do not wait for its end")
	return a.withJSON(c)
}

// isNews chooses the events that a run's progress shows.
func isNews(e *event.Event) bool {
	dull := e.Source != event.SourceLab || e.Kind == event.KindStepEnd || e.Kind == event.KindRunEnd || e.Kind == event.KindTally ||
		e.Finding != nil && e.Finding.Action == event.ActionLog
	return !dull
}

func (a *app) tell(e *event.Event) { fmt.Fprintf(a.stderr, "> %s\n", timeline.Describe(e)) }

// reportOutcome ends with the run's outcome as the exit code.
func (a *app) reportOutcome(result *evidence.Result) error {
	if err := a.printResult(result, false); err != nil {
		fmt.Fprintln(a.stderr, "amberlab: print the result:", err)
	}
	if code, known := exitCodes[result.Outcome]; known {
		return code
	}
	return exitCode(exitFailed) // from a newer server
}
