//go:build linux

package cli

import (
	"context"

	"github.com/spf13/cobra"

	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

func (a *app) replayContinue() *cobra.Command {
	var flags runFlags
	var parent run.Parent
	var at *evidence.At
	c := &cobra.Command{
		Use:   "continue RUN",
		Short: "Let a copy go on against the decoy internet, as a child run",
		Long: "Let a copy of a frozen machine, or of a checkpoint, go on against the decoy internet. Nothing leaves\n" +
			"the guest. A model that the lab drives goes on with its context, and is still asked at its own server.\n" +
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
	flags.addModelTo(c)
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
