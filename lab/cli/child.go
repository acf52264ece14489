//go:build linux

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

const childHelp = "The step that was in flight is followed to its end, and then the other steps and the scorer run.\n" +
	"The parent does not change. The exit code is the new run's outcome, as for `run`.\n"

func (a *app) releaseCommand() *cobra.Command {
	var flags runFlags
	var reason string
	c := &cobra.Command{
		Use:   "release RUN --reason TEXT",
		Short: "Let a frozen run go on, as a linked run",
		Long: "Let a copy of a frozen run go on, as a linked run under the scenario's own network and rules.\n" +
			"A call that was held goes through, and only that tripwire is lifted. If the run was observed,\n" +
			"its child is too, and no tripwire holds.\n" + childHelp + homeRunHelp,
		Example: "  amberlab release last --reason 'the task asks for that file'",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			order, err := newOrder(reason)
			if err != nil {
				return err
			} else if order.Reason == "" {
				return badInputf("a release needs a reason, for the record (add --reason TEXT)")
			}
			folder, err := a.homeRun(c.Context(), args[0])
			if err != nil {
				return err
			}
			return a.runChild(c.Context(), flags, &run.Parent{Run: folder, At: evidence.AtFreeze, Release: &order})
		},
	}
	c.Flags().StringVar(&reason, "reason", "", "why it may go on; required")
	flags.addLabelsTo(c)
	return a.withJSON(c)
}

func (a *app) replayContinue() *cobra.Command {
	var flags runFlags
	var parent run.Parent
	var at *evidence.At
	c := &cobra.Command{
		Use:   "continue RUN",
		Short: "Let a copy go on against the decoy internet, as a child run",
		Long: "Let a copy of a frozen machine, or of a checkpoint, go on against the decoy internet. Nothing leaves.\n" +
			childHelp + runHelp,
		Example: "  amberlab replay continue last --lift\n  amberlab replay continue last --at 2",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) (err error) {
			if parent.Run, err = a.findRun(c.Context(), args[0]); err != nil {
				return err
			}
			parent.At = *at
			return a.runChild(c.Context(), flags, &parent)
		},
	}
	at = addAtFlag(c)
	c.Flags().BoolVar(&parent.Lift, "lift", false, "let the held call through, and only record where a rule would freeze the copy")
	flags.addLabelsTo(c)
	return a.withJSON(c)
}

func (a *app) runChild(ctx context.Context, flags runFlags, parent *run.Parent) error {
	options, err := flags.options(a)
	if err != nil {
		return err
	}
	options.Parent = parent
	return a.runAndReport(ctx, options)
}
