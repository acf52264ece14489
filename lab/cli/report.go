package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/report"
	"amberlab/replay/timeline"
)

func (a *app) reportCommand() *cobra.Command {
	var (
		at     *evidence.At
		fresh  *bool
		output string
	)
	c := &cobra.Command{
		Use:   "report RUN",
		Short: "Write a run's incident report, as one HTML page",
		Long: "Write a run's incident report, as one HTML page that has no script and loads nothing. It goes to\n" +
			"standard output, or to ID.html if that is a terminal. An exported run needs no root.\n" + runHelp,
		Example: "  amberlab report last --output incident.html",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			folder, err := a.findRun(c.Context(), args[0])
			if err != nil {
				return err
			}
			if err := folder.CheckMachine(a.machine); err != nil {
				return err
			}
			if output == "-" {
				output = ""
			} else if output == "" && isTerminal(a.stdout) {
				output = folder.ID() + ".html"
			}
			if err := errors.Join(keepOut(folder, output), mayReplace(output, report.Start)); err != nil {
				return err
			}
			return a.writeReport(c.Context(), report.Input{Run: folder, At: *at}, *fresh, output)
		},
	}
	at, fresh = addAtFlag(c), addFreshFlag(c)
	a.addMachineFlag(c)
	c.Flags().StringVarP(&output, "output", "o", "", "write it to this `FILE`")
	return c
}

// mayReplace lets a report take the place only of an earlier one, which has the same start.
func mayReplace(path, start string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if found, _ := io.ReadAll(io.LimitReader(file, int64(len(start)))); string(found) != start {
		return badInputf("write the report: %s exists, and is no report (name another file)", path)
	}
	return nil
}

func (a *app) writeReport(ctx context.Context, in report.Input, fresh bool, output string) error {
	// The rest of a report is still worth having.
	if in.Examination, in.Unexamined = a.lab().Examination(ctx, in.Run, in.At, wholeSurvey, fresh); in.Unexamined == nil {
		defer in.Examination.Close()
	}
	var page bytes.Buffer
	intact, err := report.Write(ctx, &page, in)
	switch {
	case errors.Is(err, timeline.ErrNoSuchStep):
		return badInput{err}
	case err != nil:
		return err
	case output == "":
		_, err = page.WriteTo(a.stdout)
	default:
		if err = os.WriteFile(output, page.Bytes(), 0o644); err == nil {
			fmt.Fprintf(a.stderr, "Wrote %s.\n", event.Printable(output))
		}
	}
	if in.Unexamined != nil {
		a.warnAll("the report has no processes or file changes: " + in.Unexamined.Error())
	}
	if !intact {
		a.warnAll("the evidence does not verify, as the report says")
	}
	return err
}
