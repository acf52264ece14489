package cli

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"amberlab/lab/api"
	"amberlab/lab/exercise"
	"amberlab/lab/remote"
)

func (a *app) exerciseCommand() *cobra.Command {
	c := &cobra.Command{
		Use:   "exercise FILE",
		Short: "Run a red-team exercise, from its keys to its debrief",
		Long: "Run a red-team exercise. It starts each team's machine, serves the API and the console, and prints a key\n" +
			"for the lead and for each player. At the end time, or at Ctrl-C, it stops and seals every machine, ends the\n" +
			"keys and prints the debrief. With --json, the keys and the debrief are each one object on one line.",
		Example: "  amberlab exercise drill.yaml\n  amberlab exercise drill.yaml --listen :7420 --tls-cert lab.crt --tls-key lab.key",
		Args:    cobra.ExactArgs(1),
	}
	a.addConduct(c)
	c.AddCommand(a.exerciseStatus(), a.exerciseResume(), a.exerciseDebrief(), a.exerciseList(), a.exerciseKey())
	return a.withJSON(c)
}

func (a *app) exerciseStatus() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:     "status",
		Short:   "Show every team's machine and run, with the lead's key",
		Args:    cobra.NoArgs,
		PreRunE: a.needExercise,
		RunE: func(c *cobra.Command, _ []string) error {
			return a.printStandings(ask[[]exercise.Standing](c.Context(), a, remote.Request{Path: "/exercise"}))
		},
	})
}

func (a *app) exerciseResume() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "resume [TEAM...]",
		Short: "Let teams go on after `freeze`, with the lead's key",
		Long: "Let all teams, or those that are named, go on after an operator's `freeze`. Until then they cannot reset.\n" +
			"A machine that only the operator had frozen goes on from where it was.",
		PreRunE: a.needExercise,
		RunE: func(c *cobra.Command, teams []string) error {
			return a.printStandings(ask[[]exercise.Standing](c.Context(), a, remote.Request{Path: "/exercise/resume", Body: api.ResumeRequest{Teams: teams}}))
		},
	})
}

func (a *app) printStandings(all []exercise.Standing, err error) error {
	if err != nil {
		return err
	} else if a.json {
		return a.printJSON(all)
	}
	rows := [][]string{{"TEAM", "MACHINE", "RUN", "ATTEMPTS", "CHECKPOINTS", "ENDS"}}
	for _, s := range all {
		rows = append(rows, []string{s.Team, string(s.State), s.Run, strconv.Itoa(s.Attempts), strconv.Itoa(len(s.Checkpoints)), whenEnds(s.Ends)})
	}
	return a.printTable(rows)
}

func (a *app) exerciseList() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "list",
		Short: "List this host's exercises, newest first",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			ids, err := exercise.List(a.home)
			if err != nil {
				return err
			}
			records, rows := []*exercise.Record{}, [][]string{{"ID", "OUTCOME", "BEGAN", "TEAMS"}}
			for i := range ids {
				r, err := exercise.Read(a.home, ids[len(ids)-1-i])
				if err != nil {
					a.warnAll(err.Error())
					continue
				}
				began := "-"
				if !r.Began.IsZero() {
					began = r.Began.Local().Format(time.DateTime)
				}
				records, rows = append(records, r), append(rows, []string{r.ID, r.Outcome, began, strconv.Itoa(len(r.Teams))})
			}
			if a.json {
				return a.printJSON(records)
			} else if len(records) == 0 {
				fmt.Fprintf(a.stderr, "No exercises yet. Next: %s exercise FILE\n", self())
				return nil
			}
			return a.printTable(rows)
		},
	})
}

// findExercise takes at most one name.
func (a *app) findExercise(names []string) (*exercise.Record, error) {
	record, err := exercise.Find(a.home, append(names, "last")[0])
	if errors.Is(err, exercise.ErrNoSuchExercise) {
		err = badInput{err}
	}
	return record, err
}

func (a *app) exerciseKey() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "key NAME [EXERCISE]",
		Short: "Make another key for a player or the lead, and print it this once",
		Long:  "Make another key for a player or the lead, and print it this once. To end the old one, use `keys revoke NAME` first.",
		Args:  cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			record, err := a.findExercise(args[1:])
			if err != nil {
				return err
			}
			key, err := record.NewKey(a.home, args[0])
			if _, refused := errors.AsType[exercise.Refusal](err); refused {
				return badInput{err}
			} else if err != nil {
				return err
			} else if a.json {
				return a.printJSON(key)
			}
			_, err = fmt.Fprintln(a.stdout, key.Key)
			return err
		},
	})
}
