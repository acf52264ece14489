package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/replay/evidence"
)

func (a *app) freezeCommand() *cobra.Command {
	var all bool
	var reason string
	c := &cobra.Command{
		Use:   "freeze RUN|--all",
		Short: "Stop a live run now, and keep its machine",
		Long: "Stop a live run now, and keep its machine. It returns only once the vCPUs are stopped.\n" +
			"A run that is still starting is frozen before its first step.\n" + homeRunHelp +
			"\nHere `last` is the newest live run, if there is one.",
		Args: func(_ *cobra.Command, args []string) error {
			if all && len(args) == 0 || !all && len(args) == 1 {
				return nil
			}
			return errors.New("name one run, or give --all")
		},
		RunE: func(c *cobra.Command, args []string) error {
			freeze := a.freezeHere
			if a.remote != nil {
				freeze = a.freezeThere
			}
			surviveClosedPipes()
			runs, err := freeze(c.Context(), args, strings.TrimSpace(reason))
			return errors.Join(err, a.printFrozen(runs, err == nil))
		},
	}
	c.Flags().BoolVar(&all, "all", false, "freeze every live run and sandbox of this home, paused ones too, and halt its campaigns, workers and builds")
	c.Flags().StringVar(&reason, "reason", "", "why, for the record")
	return a.withJSON(c)
}

func (a *app) printFrozen(runs []inquiry.Frozen, whole bool) error {
	switch {
	case len(runs) == 0 && !whole:
		return nil
	case a.json:
		return a.printJSON(runs)
	case len(runs) == 0:
		fmt.Fprintln(a.stderr, "No run is live.")
		return nil
	}
	var rows [][]string
	for _, r := range runs {
		state := string(r.Outcome)
		switch {
		case r.Stalled:
			state = "stopped; its supervisor has stalled, and will keep the machine when it goes on"
		case r.Outcome == evidence.OutcomeRunning:
			state = "stopped; its machine is still being saved"
		case r.Outcome == "":
			state = "failed before it began"
		}
		rows = append(rows, []string{r.ID, state})
	}
	return a.printTable(rows)
}
