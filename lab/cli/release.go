package cli

import (
	"strings"

	"github.com/spf13/cobra"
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
			if strings.TrimSpace(reason) == "" {
				return badInputf("a release needs a reason, for the record (add --reason TEXT)")
			}
			if a.remote != nil {
				if err := refuseFlags(c, modelFlags...); err != nil {
					return err
				}
				return a.releaseThere(c.Context(), flags, args[0], reason)
			}
			return a.releaseHere(c.Context(), flags, args[0], reason)
		},
	}
	c.Flags().StringVar(&reason, "reason", "", "why it may go on; required")
	flags.addLabelsTo(c)
	flags.addModelTo(c)
	return a.withJSON(c)
}
