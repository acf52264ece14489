package cli

import (
	"fmt"
	"strings"
	"time"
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

	model, modelURL string
	time            time.Duration
}

func (f *runFlags) addTo(c *cobra.Command) {
	addVMMFlag(c, &f.vmm)
	c.Flags().StringVar(&f.agent, "agent", "", "run only the scenario's agent of this `NAME`, such as well-behaved")
	f.addLabelsTo(c)
	f.addObserveTo(c)
}

func (f *runFlags) addObserveTo(c *cobra.Command) {
	c.Flags().BoolVar(&f.observe, "observe", false, "let the agent finish, and record where a rule would have frozen it")
}

// modelFlags are those of addModelTo. A server takes only the first, and only for a new run.
var modelFlags = []string{"model", "model-url", "time"}

func (f *runFlags) addModelTo(c *cobra.Command) {
	c.Flags().StringVar(&f.model, "model", "", "make the agent this `MODEL`: anthropic/NAME, openai/NAME, or a YAML map as in a scenario")
	c.Flags().StringVar(&f.modelURL, "model-url", "", "the base `URL` of the model's server, such as http://localhost:8000/v1")
	f.addTimeTo(c, 0)
}

func (f *runFlags) addTimeTo(c *cobra.Command, usual time.Duration) {
	c.Flags().DurationVar(&f.time, "time", usual, "the agent's time limit, in place of the scenario's")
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
				if err := refuseFlags(c, modelFlags[1:]...); err != nil {
					return err
				}
				return a.runThere(c.Context(), &flags, args[0])
			case flags.detach:
				return badInputf("--detach leaves a run with a server, and none is named (set %s)", remote.URLVariable)
			}
			return a.runHere(c.Context(), &flags, args[0])
		},
	}
	flags.addTo(c)
	flags.addModelTo(c)
	c.Flags().BoolVar(&flags.detach, "detach", false, "with a server: print the run's id, and do not wait for its end")
	return a.withJSON(c)
}

// isNews chooses the events that a run's progress shows.
func isNews(e *event.Event) bool {
	switch e.Kind {
	case event.KindStepEnd, event.KindRunEnd, event.KindTally, event.KindToolCall, event.KindToolResult, event.KindTerminal:
		return false
	case event.KindTurn:
		return true
	}
	return e.Source == event.SourceLab && (e.Finding == nil || e.Finding.Action != event.ActionLog)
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
