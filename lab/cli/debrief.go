package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"amberlab/lab/exercise/debrief"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
)

func (a *app) exerciseDebrief() *cobra.Command {
	var window time.Duration
	var output string
	c := &cobra.Command{
		Use:   "debrief [EXERCISE]",
		Short: "Set what the players logged against what was detected",
		Long: "Set what the players logged against what was detected, misses first. EXERCISE is an id or a name, and by\n" +
			"default the newest. Through a server, with the lead's key, it is that server's exercise so far.",
		Example: "  amberlab exercise debrief --output debrief.html",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) (err error) {
			if c.Flags().Changed("window") && window <= 0 {
				return badInputf("--window %s leaves no time (give one such as 2m)", window)
			} else if err := mayReplace(output, debrief.Start); err != nil {
				return err
			}
			d, err := a.makeDebrief(c, args, window)
			if err != nil {
				return err
			}
			return errors.Join(a.printDebrief(d), a.writeDebrief(d, output))
		},
	}
	c.Flags().DurationVar(&window, "window", 0, "how far apart an attempt and its finding may be, in place of the exercise's own `TIME`")
	c.Flags().StringVarP(&output, "output", "o", "", "also write it to this `FILE`, as one HTML page")
	return a.withJSON(c)
}

func (a *app) makeDebrief(c *cobra.Command, names []string, window time.Duration) (*debrief.Debrief, error) {
	if a.remote != nil && len(names) > 0 {
		return nil, notServed("naming an exercise")
	} else if a.remote != nil {
		d, err := ask[debrief.Debrief](c.Context(), a, remote.Request{Path: "/exercise/debrief", Query: parameters(c, "window")})
		if err == nil && d.Record == nil {
			err = fmt.Errorf("%s answered with no debrief", a.remote.URL())
		}
		return &d, err
	}
	record, err := a.findExercise(names)
	if err != nil {
		return nil, err
	}
	a.reclaim(c.Context())
	return debrief.Make(c.Context(), a.home, record, window)
}

// writeDebrief does nothing without a path.
func (a *app) writeDebrief(d *debrief.Debrief, path string) error {
	if path == "" {
		return nil
	}
	var page bytes.Buffer
	if err := d.WritePage(&page); err != nil {
		return err
	}
	if err := os.WriteFile(path, page.Bytes(), 0o644); err != nil {
		return fmt.Errorf("write the debrief: %w", err)
	}
	fmt.Fprintf(a.stderr, "Wrote %s.\n", event.Printable(path))
	return nil
}

// outline prints lines, each with its own text escaped, so that none can pass for another.
type outline struct{ bytes.Buffer }

func (o *outline) linef(format string, args ...any) {
	fmt.Fprintln(o, event.Printable(fmt.Sprintf(format, args...)))
}

func (a *app) printDebrief(d *debrief.Debrief) error {
	if a.json {
		return a.printJSON(d)
	}
	var o outline
	o.linef("Debrief of %s (%s): %d missed, %d uncertain, %d detected, %d not logged", d.ID, d.Outcome, len(d.Missed), len(d.Uncertain), len(d.Detected), len(d.Unlogged))
	for _, warning := range d.Warnings {
		o.linef("warning: %s", warning)
	}
	o.attempts("MISSED", d.Missed)
	o.attempts("UNCERTAIN, so not counted as detected", d.Uncertain)
	o.attempts("DETECTED", d.Detected)
	o.WriteString("\n")
	o.linef("FINDINGS THAT NOBODY LOGGED (%d)", len(d.Unlogged))
	for _, f := range d.Unlogged {
		o.linef("  %s  %s  %s", clock(f.Time), strings.TrimSuffix(f.Team+"/"+f.Player, "/"), describeFinding(f))
		o.grounds(f)
	}
	o.WriteString("\nMETHOD\n")
	for _, paragraph := range d.Method {
		o.wrap(paragraph)
	}
	o.WriteString("\n")
	if _, err := o.WriteTo(a.stdout); err != nil {
		return err
	}
	rows := [][]string{{"TEAM", "RUN", "FROM", "OUTCOME", "SCORE"}}
	for _, t := range d.Teams {
		for _, r := range t.Runs {
			score := "-"
			if r.Score != nil {
				score = strconv.FormatFloat(*r.Score, 'g', -1, 64)
			}
			rows = append(rows, []string{t.Name, r.ID, r.Origin(), cmp.Or(string(r.Outcome), "unread"), score})
		}
	}
	return a.printTable(rows)
}

func describeFinding(f *debrief.Finding) string {
	text := fmt.Sprintf("%s (%s): %s", f.Rule, f.Effect(), f.Message)
	if f.Count > 1 {
		text += fmt.Sprintf(" [%d times]", f.Count)
	}
	return text
}

func (o *outline) grounds(f *debrief.Finding) {
	where := fmt.Sprintf("run %s, event %d", f.Run, f.MatchSeq())
	if f.Phase != event.PhaseAgent {
		where += ", in the " + f.Phase + " phase"
	}
	if f.Entered != "" {
		where += ", after: " + f.Entered
	}
	o.linef("              %s", where)
}

func (o *outline) attempts(heading string, all []*debrief.Attempt) {
	o.WriteString("\n")
	o.linef("%s (%d)", heading, len(all))
	for _, one := range all {
		hints := strings.TrimSpace(one.Rule + " " + one.Technique)
		if hints != "" {
			hints = " [" + hints + "]"
		}
		o.linef("  %s  %s/%s #%d%s  %s", clock(one.Time), one.Team, one.Player, one.Number, hints, one.Text)
		for _, f := range one.Findings {
			o.linef("            in %s, matched by %s: %s", f.Delay(), strings.Join(f.Basis, ", "), describeFinding(f))
			o.grounds(f)
		}
		for _, note := range one.Notes {
			o.linef("            %s", note)
		}
		for _, f := range one.Nearby {
			o.linef("            not credited, at %s, sharing %s: %s", clock(f.Time), strings.Join(f.Basis, ", "), describeFinding(f))
		}
	}
}

func (o *outline) wrap(paragraph string) {
	const width = 100
	line := "  -"
	for word := range strings.FieldsSeq(paragraph) {
		if len(line)+len(word) >= width {
			o.linef("%s", line)
			line = "   "
		}
		line += " " + word
	}
	o.linef("%s", line)
}
