//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"amberlab/lab/host"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

// newOrder names the user behind sudo, since root is everyone.
func newOrder(reason string) (run.Order, error) {
	order := run.Order{Operator: strconv.Itoa(os.Getuid()), Reason: strings.TrimSpace(reason)}
	if u, err := user.Current(); err == nil {
		order.Operator = u.Username
	}
	order.Operator = fmt.Sprintf("%.40s", cmp.Or(os.Getenv("SUDO_USER"), order.Operator))
	if len(order.Reason) > run.MaxReason || !utf8.ValidString(order.Reason) {
		return order, badInputf("--reason is not text of up to %d bytes (shorten it)", run.MaxReason)
	}
	return order, nil
}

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
			order, err := newOrder(cmp.Or(strings.TrimSpace(reason), inquiry.NoReason))
			if err != nil {
				return err
			}
			if err := host.NeedRoot("freezing a run"); err != nil {
				return err
			}
			live, err := run.Live(a.home)
			if err != nil {
				return err
			}
			runs, err := a.freeze(c.Context(), live, args, order)
			return errors.Join(err, a.printFrozen(runs, err == nil))
		},
	}
	c.Flags().BoolVar(&all, "all", false, "freeze every live run of this home")
	c.Flags().StringVar(&reason, "reason", "", "why, for the record")
	return a.withJSON(c)
}

// freeze takes the one run in names, or else all that are live.
func (a *app) freeze(ctx context.Context, live, names []string, order run.Order) ([]inquiry.Frozen, error) {
	surviveClosedPipes()
	if len(names) == 0 {
		return a.lab().Freeze(ctx, live, order, a.stderr)
	}
	id, err := a.lab().PickLive(live, names[0])
	if err != nil {
		return nil, err
	}
	return a.lab().FreezeOne(ctx, id, order, a.stderr)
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
