//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"amberlab/lab/run"
)

func (a *app) shellCommand() *cobra.Command {
	var flags runFlags
	c := &cobra.Command{
		Use:   "shell SCENARIO",
		Short: "Take the agent's place in a scenario, at a recorded terminal",
		Long: "Run a scenario with you as its agent, at a shell, under the same network, rules and scorer. All that you\n" +
			"type and see is recorded. The task is in $TASK. If the shell hangs, type Enter, ~ and a full stop.\n" +
			"The exit code is the run's outcome, as for `run`.",
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			if options.Scenario, err = flags.scenario(a, args[0]); err != nil {
				return err
			}
			if !isTerminal(os.Stdin) {
				return badInputf("a shell needs a terminal, and standard input is not one (put the commands in the scenario's script, and use `%s run`)", self())
			}
			options.Person = &run.Person{Terminal: cmp.Or(os.Getenv("TERM"), "xterm"), Attend: a.attendRun}
			return a.runAndReport(c.Context(), options)
		},
	}
	addVMMFlag(c, &flags.vmm)
	flags.addLabelsTo(c)
	flags.addObserveTo(c)
	flags.addTimeTo(c, time.Hour)
	return c
}

func (a *app) attendRun(ctx context.Context, keys run.Keyboard, shell func(context.Context, io.Writer) error) error {
	err := a.shell(ctx, keys, func(ctx context.Context, screen io.Writer) (int, error) { return 0, shell(ctx, screen) })
	// The result starts on a line of its own, whatever the shell showed last.
	if fmt.Fprintln(a.stdout); errors.Is(err, exitCode(0)) {
		return nil
	}
	return err
}
