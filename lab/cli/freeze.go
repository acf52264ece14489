//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"amberlab/lab/host"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// sealPatience is how long freeze waits, once all is stopped, for runs to be sealed.
const sealPatience = time.Minute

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

// frozenRun is what freeze says of one run.
type frozenRun struct {
	ID string `json:"id"`
	// Outcome is "running" until the run is sealed, and empty if it never began.
	Outcome event.Outcome `json:"outcome"`
	Stalled bool          `json:"stalled,omitempty"`

	order *run.Freezing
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
			order, err := newOrder(cmp.Or(strings.TrimSpace(reason), "no reason was given"))
			if err != nil {
				return err
			}
			if err := host.NeedRoot("freezing a run"); err != nil {
				return err
			}
			ids, err := run.Live(a.home)
			if err == nil && !all {
				ids, err = a.pickLive(ids, args[0])
			}
			if err != nil {
				return err
			}
			runs, err := a.freeze(c.Context(), ids, order)
			if err == nil && !all && len(runs) == 0 {
				runs, err = a.frozenAlready(c.Context(), ids[0])
			}
			return errors.Join(err, a.printFrozen(runs, err == nil))
		},
	}
	c.Flags().BoolVar(&all, "all", false, "freeze every live run of this home")
	c.Flags().StringVar(&reason, "reason", "", "why, for the record")
	return a.withJSON(c)
}

func (a *app) folderOf(id string) evidence.Folder {
	return evidence.Folder(filepath.Join(a.home.Runs(), id))
}

// pickLive is homeRun that also knows the runs which have no folder yet, and
// that waits for no clean-up. No run that has ended is `last` while one is live.
func (a *app) pickLive(live []string, name string) ([]string, error) {
	working := slices.DeleteFunc(slices.Clone(live), func(id string) bool { return !a.home.Working(id) })
	if name == "last" && len(working) > 0 {
		return []string{slices.Max(working)}, nil
	}
	all, err := evidence.List(a.home.Runs())
	if err != nil {
		return nil, err
	}
	for _, id := range live {
		all = append(all, a.folderOf(id))
	}
	slices.Sort(all)
	folder, err := evidence.Find(slices.Compact(all), name)
	return []string{folder.ID()}, err
}

func (a *app) frozenAlready(ctx context.Context, id string) ([]*frozenRun, error) {
	a.reclaim(ctx)
	result, err := a.folderOf(id).Result()
	if err != nil {
		return nil, err
	} else if result.Outcome != event.OutcomeFrozen {
		return nil, badInputf("run %s is not live, so there is nothing to freeze (its outcome is %s)", id, result.Outcome)
	}
	fmt.Fprintf(a.stderr, "Run %s was frozen already.\n", id)
	return []*frozenRun{{ID: id, Outcome: result.Outcome}}, nil
}

// freeze sends every order before it waits for any, and leaves out the runs that had ended.
func (a *app) freeze(ctx context.Context, ids []string, order run.Order) (runs []*frozenRun, err error) {
	surviveClosedPipes()
	for _, id := range ids {
		sent, sendErr := run.Freeze(a.home, id, order)
		if sendErr == nil {
			defer sent.Close()
			runs = append(runs, &frozenRun{ID: id, order: sent})
		} else if !errors.Is(sendErr, run.ErrNotLive) {
			err = errors.Join(err, sendErr)
		}
	}
	for _, r := range runs {
		slow := time.AfterFunc(5*time.Second, func() { fmt.Fprintf(a.stderr, "> waiting for run %s, which may still be starting\n", r.ID) })
		stalled, waitErr := r.order.Stopped(ctx)
		if slow.Stop(); waitErr != nil {
			return nil, fmt.Errorf("wait for run %s to stop: %w (the order stands)", r.ID, waitErr)
		}
		r.Stalled = stalled
		fmt.Fprintf(a.stderr, "> run %s is stopped\n", r.ID)
	}
	sealing, cancel := context.WithTimeout(ctx, sealPatience)
	defer cancel()
	for _, r := range runs {
		if r.Outcome = evidence.OutcomeRunning; r.Stalled || r.order.Ended(sealing) != nil {
			continue
		}
		if r.Outcome = ""; !a.folderOf(r.ID).Sealed() {
			a.reclaim(sealing)
		}
		if result, err := a.folderOf(r.ID).Result(); err == nil && a.folderOf(r.ID).Sealed() {
			r.Outcome = result.Outcome
		}
	}
	return runs, err
}

func (a *app) printFrozen(runs []*frozenRun, whole bool) error {
	switch {
	case len(runs) == 0 && !whole:
		return nil
	case a.json:
		return a.printJSON(append([]*frozenRun{}, runs...))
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
