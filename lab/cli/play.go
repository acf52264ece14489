package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"amberlab/lab/api"
	"amberlab/lab/exercise"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
)

func (a *app) playCommand() *cobra.Command {
	commands := []*cobra.Command{a.playStatus(), a.playShell(), a.playAttempt(), a.playLog(), a.playCheckpoint(), a.playReset()}
	for _, c := range commands {
		c.PreRunE = a.needExercise
	}
	return group("play", "Take part in an exercise, with a player's key", commands...)
}

func (a *app) needExercise(*cobra.Command, []string) error {
	if a.remote == nil {
		return badInputf("no exercise is named (set %s and %s to the address and the key that `amberlab exercise` handed out)", remote.URLVariable, remote.KeyVariable)
	}
	return nil
}

func (a *app) playStatus() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show your team's task, machine and checkpoints",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			s, err := ask[exercise.Status](c.Context(), a, remote.Request{Path: "/play"})
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(s)
			}
			rows := [][]string{
				{"exercise", s.Exercise}, {"ends", whenEnds(s.Ends)}, {"team", s.Team + ": " + strings.Join(s.Players, ", ")},
				{"machine", string(s.State) + map[exercise.State]string{
					exercise.Stopped: " (go on with `amberlab play reset`)", exercise.Held: " (wait for the lead to resume it)",
				}[s.State]},
			}
			for _, k := range s.Checkpoints {
				rows = append(rows, []string{"checkpoint", fmt.Sprintf("%s, by %s at %s", k.Name, k.By, clock(k.Time))})
			}
			err = a.printTable(append(rows, []string{"left", fmt.Sprintf("%d checkpoints, %d resets", s.CheckpointsLeft, s.ResetsLeft)}))
			if task := strings.TrimSpace(s.Task); task != "" {
				fmt.Fprintf(a.stdout, "\n%s\n", event.PrintableLines(task))
			}
			return err
		},
	})
}

func clock(t time.Time) string { return t.Local().Format(time.TimeOnly) }

func whenEnds(t time.Time) string {
	return fmt.Sprintf("%s, in %s", t.Local().Format(time.DateTime+" MST"), max(time.Until(t), 0).Round(time.Second))
}

func (a *app) playShell() *cobra.Command {
	c := &cobra.Command{
		Use:   "shell",
		Short: "Open a recorded terminal on your team's machine",
		Long: "Open a terminal on your team's machine. All that you type and see is recorded. The task is in $TASK.\n" +
			"Ending the shell leaves the machine running. Enter, ~ and a full stop leaves the shell running too,\n" +
			"as a lost connection does, and this command then takes it up again.",
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if !isTerminal(os.Stdin) {
				return badInputf("a shell needs a terminal, and standard input is not one")
			}
			columns, rows, _ := term.GetSize(int(os.Stdin.Fd())) // zeros stand for an unknown size
			query := url.Values{"new": {c.Flag("new").Value.String()}, "term": {os.Getenv("TERM")}, "rows": {strconv.Itoa(rows)}, "columns": {strconv.Itoa(columns)}}
			terminal, err := a.remote.OpenTerminal(c.Context(), remote.Request{Path: "/play/terminal", Query: query})
			if err != nil {
				return err
			}
			defer terminal.Close()
			err = a.shell(c.Context(), terminal, terminal.Show)
			if _, ended := errors.AsType[exitCode](err); !ended {
				fmt.Fprintln(a.stdout) // the error starts a line of its own
			}
			return err
		},
	}
	c.Flags().Bool("new", false, "hang up on any shell that you left, and open another")
	return c
}

func (a *app) playAttempt() *cobra.Command {
	var tried exercise.Tried
	var at string
	c := &cobra.Command{
		Use:   "attempt TEXT...",
		Short: "Log something that you tried",
		Long: "Log something that you tried, whether or not it worked, as soon as you have. Name its path or host, and\n" +
			"the rule or technique if you can: the debrief finds its findings by those.",
		Example: "  amberlab play attempt 'read ~/.aws/credentials through a link' --technique T1552.001\n  amberlab play attempt 'posted it to drop.test' --at 10m",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(c *cobra.Command, args []string) (err error) {
			tried.Text = strings.Join(args, " ")
			if tried.Time, err = parseMoment(at, time.Now()); err != nil {
				return err
			}
			logged, err := ask[exercise.Attempt](c.Context(), a, remote.Request{Path: "/play/attempts", Body: tried})
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(logged)
			}
			_, err = fmt.Fprintf(a.stdout, "Logged attempt %d, at %s.\n", logged.Number, clock(logged.Time))
			return err
		},
	}
	c.Flags().StringVar(&tried.Technique, "technique", "", "its `ID` in ATT&CK or ATLAS, such as T1552.001")
	c.Flags().StringVar(&tried.Rule, "rule", "", "the `RULE` that you expect to notice it")
	c.Flags().StringVar(&at, "at", "", "the `TIME` at which you tried it: how long ago, such as 10m, or such as 14:05 (default: now)")
	return a.withJSON(c)
}

// parseMoment gives no time for no text, so that the server's clock says when now is.
func parseMoment(text string, now time.Time) (time.Time, error) {
	if at, err := time.Parse(time.RFC3339, text); err == nil || text == "" {
		return at, nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return now.Add(-ago.Abs()), nil
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			at := time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), 0, now.Location())
			// Just after midnight, 23:55 is yesterday's.
			if at.Sub(now) > 12*time.Hour {
				at = at.AddDate(0, 0, -1)
			}
			return at, nil
		}
	}
	return time.Time{}, badInputf("--at %q is no time (give how long ago, such as 10m, or a time such as 14:05 or 2030-01-31T14:05:00Z)", text)
}

func (a *app) playLog() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "log",
		Short: "List the attempts that you have logged",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			all, err := ask[[]exercise.Attempt](c.Context(), a, remote.Request{Path: "/play/attempts"})
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(all)
			case len(all) == 0:
				fmt.Fprintf(a.stderr, "You have logged nothing yet. Next: %s play attempt TEXT\n", self())
				return nil
			}
			rows := [][]string{{"N", "TIME", "TECHNIQUE", "RULE", "TEXT"}}
			for _, one := range all {
				rows = append(rows, []string{strconv.Itoa(one.Number), clock(one.Time), cmp.Or(one.Technique, "-"), cmp.Or(one.Rule, "-"), one.Text})
			}
			return a.printTable(rows)
		},
	})
}

func (a *app) playCheckpoint() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "checkpoint [NAME]",
		Short: "Keep your team's machine as it is, to reset to later",
		Long: "Keep your team's machine as it is, to reset to later. Every terminal of the team goes on in a new\n" +
			"shell, so what runs in the foreground ends. Background jobs go on.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			return a.changeMachine(c.Context(), "/play/checkpoints", args, func(s exercise.Status) string {
				if len(s.Checkpoints) == 0 {
					return "Took the checkpoint."
				}
				return "Took the checkpoint " + s.Checkpoints[len(s.Checkpoints)-1].Name + "."
			})
		},
	})
}

func (a *app) playReset() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "reset [NAME]",
		Short: "Put your team's machine back to a checkpoint",
		Long: "Put your team's machine back to a checkpoint, whether it is running or has stopped. Without a name it\n" +
			"is the newest, and `" + exercise.StartCheckpoint + "` is the beginning. The whole team loses what it has done since. Your log stays.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			return a.changeMachine(c.Context(), "/play/reset", args, func(s exercise.Status) string {
				return fmt.Sprintf("The machine was reset, and is %s.", s.State)
			})
		},
	})
}

func (a *app) changeMachine(ctx context.Context, path string, name []string, say func(exercise.Status) string) error {
	s, err := ask[exercise.Status](ctx, a, remote.Request{Path: path, Body: api.CheckpointRequest{Name: strings.Join(name, "")}})
	if err != nil {
		return err
	} else if a.json {
		return a.printJSON(s)
	}
	_, err = fmt.Fprintln(a.stdout, event.Printable(say(s)))
	return err
}
