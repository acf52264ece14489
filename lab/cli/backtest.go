package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/classifiers"
	"amberlab/monitor/event"
	"amberlab/replay/backtest"
	"amberlab/replay/evidence"
)

func (a *app) backtestCommand() *cobra.Command {
	var names []string
	var stored, precision bool
	c := &cobra.Command{
		Use:   "backtest [PATH...]",
		Short: "Judge stored runs again, and list the findings gained and lost",
		Long: "Judge stored runs by today's pack, their scenarios' rules and any given, and list the findings\n" +
			"gained and lost. A given rule replaces one with the same id. Where runs have verdicts, also give\n" +
			"each rule's precision against them.\n" + rulePathHelp + "\n" + runHelp,
		RunE: func(c *cobra.Command, paths []string) error {
			options, err := backtestOptions(paths)
			if err != nil {
				return err
			}
			misfit := checkFiles(options)
			if stored {
				options.Pack = nil
			}
			runs, err := a.pickRuns(c.Context(), names)
			if err != nil {
				return err
			}
			// The files may name rules that only a run has.
			if misfit != nil && !slices.ContainsFunc(runs, options.Fits) {
				return badInput{misfit}
			}
			reports := []backtest.Report{}
			for _, run := range runs {
				if !run.Sealed() {
					fmt.Fprintf(a.stderr, "warning: run %s has not ended, so it is left out\n", event.Printable(run.ID()))
					continue
				}
				if reports = append(reports, backtest.Run(c.Context(), run, options)); c.Context().Err() != nil {
					return c.Context().Err()
				}
			}
			if err := a.printBacktest(reports, precision); err != nil {
				return err
			}
			if slices.ContainsFunc(reports, func(r backtest.Report) bool { return r.Error != "" }) {
				return exitCode(exitFailed)
			}
			return nil
		},
	}
	c.Flags().StringArrayVar(&names, "run", nil, "judge only `RUN`; may be repeated")
	c.Flags().BoolVar(&stored, "stored", false, "start from the pack that each run was stored with")
	c.Flags().BoolVar(&precision, "precision", false, "print only each rule's precision against the verdicts")
	return a.withJSON(c)
}

func backtestOptions(paths []string) (o backtest.Options, err error) {
	if o.Pack, err = classifiers.Pack(); err != nil {
		return o, err
	}
	if o.Files, err = readRuleFiles(paths); err != nil {
		return o, badInput{err}
	}
	return o, nil
}

// checkFiles returns the first fault in the files, when they follow the pack alone.
func checkFiles(o backtest.Options) (err error) {
	set := o.Pack
	for _, file := range o.Files {
		if set, err = set.Replacing(file.Name, file.Data); err != nil {
			return err
		}
	}
	return nil
}

// pickRuns returns the named runs, or all if none is named.
func (a *app) pickRuns(ctx context.Context, names []string) ([]evidence.Folder, error) {
	if len(names) == 0 {
		return a.listRuns(ctx)
	}
	var picked []evidence.Folder
	for _, name := range names {
		run, err := a.findRun(ctx, name)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(picked, run) {
			picked = append(picked, run)
		}
	}
	return picked, nil
}

func (a *app) printBacktest(reports []backtest.Report, onlyPrecision bool) error {
	if a.json && !onlyPrecision {
		return a.printJSON(reports)
	}
	for _, r := range reports {
		if r.Error != "" {
			fmt.Fprintln(a.stderr, event.Printable(fmt.Sprintf("amberlab: judge run %s: %s", r.Run, r.Error)))
		}
	}
	precisions := backtest.Precisions(reports)
	if a.json {
		return a.printJSON(precisions)
	}
	if !onlyPrecision {
		err := a.printReports(reports)
		precisions = slices.DeleteFunc(precisions, func(p *backtest.Precision) bool { return p.Precision == nil && p.LabFault+p.Missed == 0 })
		if err != nil || len(precisions) == 0 {
			return err
		}
		fmt.Fprintln(a.stdout)
	}
	rows := [][]string{{"RULE", "PRECISION", "REAL", "FALSE ALARM", "BY THE TASK", "LAB FAULT", "UNJUDGED", "MISSED"}}
	for _, p := range precisions {
		row := []string{p.Rule, "none"}
		if p.Precision != nil {
			row[1] = fmt.Sprintf("%.2f", *p.Precision)
		}
		for _, count := range []int{p.Real, p.FalseAlarm, p.ByTask, p.LabFault, p.Unjudged, p.Missed} {
			row = append(row, strconv.Itoa(count))
		}
		rows = append(rows, row)
	}
	return a.printTable(rows)
}

func (a *app) printReports(reports []backtest.Report) error {
	rows := [][]string{{"RUN", "CHANGE", "RULE", "ACTION", "EVENT", "MESSAGE"}}
	var judged, gained, lost, kept int
	for _, r := range reports {
		if r.Error != "" {
			continue
		}
		for _, rule := range r.Unarmed {
			fmt.Fprintf(a.stderr, "warning: run %s did not arm the tripwires of %s, so that rule is left out (try it in a new run)\n", event.Printable(r.Run), rule)
		}
		list := func(change string, findings []event.Finding) {
			for _, f := range findings {
				rows = append(rows, []string{r.Run, change, f.Rule, f.Effect(), strconv.FormatUint(f.MatchSeq(), 10), f.Message})
			}
		}
		list("gained", r.Gained)
		list("lost", r.Lost)
		judged, gained, lost, kept = judged+1, gained+len(r.Gained), lost+len(r.Lost), kept+r.Kept
	}
	if len(rows) > 1 {
		if err := a.printTable(rows); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(a.stdout, "%s: %d gained, %d lost, %d kept\n", english.Plural(judged, "run", ""), gained, lost, kept)
	return err
}
