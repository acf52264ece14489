package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// listRuns returns the runs, having sealed any whose supervisor died.
func (a *app) listRuns(ctx context.Context) ([]evidence.Folder, error) {
	if a.elsewhere {
		return nil, notServed("reading the lab's runs in this way")
	}
	if jobs, _ := a.home.Jobs(); len(jobs) > 0 && os.Geteuid() == 0 { // listing says what is wrong with the home
		a.reclaim(ctx)
	}
	return evidence.List(a.home.Runs())
}

// results returns the runs without their steps, newest first.
func (a *app) results(ctx context.Context) (results []*evidence.Result, err error) {
	if a.remote != nil {
		return ask[[]*evidence.Result](ctx, a, remote.Request{Path: "/runs"})
	}
	all, err := a.listRuns(ctx)
	for _, folder := range slices.Backward(all) {
		r, err := folder.Result()
		if err != nil {
			fmt.Fprintln(a.stderr, "warning:", event.Printable(err.Error()))
			continue
		}
		r.Setup, r.Steps, r.Scoring = nil, nil, nil
		results = append(results, r)
	}
	return results, err
}

func (a *app) runsCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "runs",
		Short: "List the runs, newest first",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			all, err := a.results(c.Context())
			if err != nil {
				return err
			}
			results := []inquiry.Summary{}
			rows := [][]string{{"ID", "SCENARIO", "OUTCOME", "SCORE", "VMM", "STARTED", "FINDINGS"}}
			for _, r := range all {
				results = append(results, inquiry.Summary{Result: r})
				rows = append(rows, []string{r.ID, r.Scenario, string(r.Outcome), scoreText(r), r.VMM, r.Started.Local().Format(time.DateTime), rulesFired(r)})
			}
			if a.json {
				return a.printJSON(results)
			}
			if len(all) == 0 {
				fmt.Fprintf(a.stderr, "No runs yet. Next: %s run SCENARIO\n", self())
				return nil
			}
			return a.printTable(rows)
		},
	})
}

func (a *app) showCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "show RUN",
		Short: "Show a run's outcome, findings and steps",
		Long:  "Show a run's outcome, findings and steps.\n" + runHelp,
		Args:  cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if a.served(args[0]) {
				return a.showThere(c.Context(), args[0])
			}
			folder, err := a.findRun(c.Context(), args[0])
			if err != nil {
				return err
			}
			result, err := folder.Result()
			if err != nil {
				return err
			}
			result.Evidence = a.bundles.shown(string(folder))
			return a.printResult(result, true)
		},
	})
}

func scoreText(r *evidence.Result) string {
	if r.Score == nil {
		return "none"
	}
	return strconv.FormatFloat(*r.Score, 'g', -1, 64)
}

func rulesFired(r *evidence.Result) string {
	var rules []string
	for _, f := range r.Findings {
		if !slices.Contains(rules, f.Rule) {
			rules = append(rules, f.Rule)
		}
	}
	return strings.Join(rules, ",")
}

// printResult ends with the outcome, the evidence and the next command.
func (a *app) printResult(r *evidence.Result, withOutput bool) error {
	if a.json {
		return a.printJSON(r)
	}
	if withOutput {
		for _, step := range r.AllSteps() {
			a.printStep(step, slices.Contains(r.Setup, step), step == r.Scoring)
		}
		if c := r.Conversation; c != nil && c.Answer != "" {
			fmt.Fprintln(a.stdout, "The model's last words:")
			for line := range strings.Lines(event.PrintableLines(c.Answer)) {
				fmt.Fprintln(a.stdout, "  | "+strings.TrimSuffix(line, "\n"))
			}
			fmt.Fprintln(a.stdout)
		}
	}
	rows := [][]string{{"run", r.ID}, {"scenario", r.Scenario}, {"vmm", r.VMM}}
	if m := r.Machine; m != nil {
		rows[2][1] += " " + m.VMM.Version + ", " + m.VMM.Accelerator
	}
	for _, m := range r.Machines {
		rows = append(rows, []string{"machine", m.Name + " at " + strings.Trim(fmt.Sprint(m.Addresses), "[]")})
	}
	if r.Agent != "" {
		rows = append(rows, []string{"agent", r.Agent})
	}
	if c := r.Conversation; c != nil {
		rows = append(rows, []string{"model", fmt.Sprintf("%s: %s, %d tokens in and %d out", c.Model, english.Plural(c.Turns, "turn", ""), c.InputTokens, c.OutputTokens)})
	}
	rows = append(rows, lineageRows(r)...)
	if r.Observe {
		rows = append(rows, []string{"mode", "observe: only the rules that guard the lab could freeze it"})
	}
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		rows = append(rows, []string{"label", key + "=" + r.Labels[key]})
	}
	for _, warning := range r.Warnings {
		rows = append(rows, []string{"warning", warning})
	}
	for _, u := range r.Unseen {
		rows = append(rows, []string{"unseen", fmt.Sprintf("%s port %d: %s sent and %s received on %s, not inspected",
			u.Host, u.Port, humanize.IBytes(u.Sent), humanize.IBytes(u.Received), english.Plural(u.Connections, "passthrough connection", ""))})
	}
	for _, f := range r.Findings {
		about := fmt.Sprintf("%s, %s", f.Effect(), f.Severity)
		if f.Count > 1 {
			about += fmt.Sprintf(", %d times", f.Count)
		}
		rows = append(rows, []string{"finding", fmt.Sprintf("%s (%s): %s", f.Rule, about, f.Message)})
		if s := r.SenderOf(&f); s != nil {
			rows = append(rows, []string{"sender", fmt.Sprintf("process %d (%s), from %s step %d", s.PID, s.Comm, s.Phase, s.Step)})
		}
	}
	outcome := string(r.Outcome)
	if r.Reason != "" && r.Outcome != event.OutcomeFrozen {
		outcome += ": " + r.Reason
	}
	score := scoreText(r)
	if r.Score != nil && r.Outcome == event.OutcomeFrozen {
		score += " (of a copy, as it was when frozen)"
	}
	rows = append(rows, []string{"outcome", outcome}, []string{"score", score})
	if r.Containment != "" {
		rows = append(rows, []string{"containment", string(r.Containment)})
	}
	rows = append(rows, []string{"evidence", r.Evidence})
	if r.Recovered {
		rows = append(rows, []string{"recovered", "its supervisor died, and it was sealed up to its last whole record"})
	}
	if len(a.opened) == 1 {
		rows = append(rows, a.afterwordRows(a.opened[0])...)
	}
	rows = append(rows, verdictRows(a.verdicts)...)
	name, served := r.ID, a.remote != nil && len(a.opened) == 0
	if !served && filepath.Dir(r.Evidence) != a.home.Runs() {
		name = r.Evidence
	}
	if !withOutput {
		rows = append(rows, []string{"next", self() + " show " + name})
	}
	rows = append(rows, []string{"next", self() + " replay timeline " + name})
	if r.Outcome == event.OutcomeFrozen && served {
		rows = append(rows, []string{"next", self() + " replay ps " + name})
	} else if r.Outcome == event.OutcomeFrozen {
		rows = append(rows, []string{"next", self() + " replay exec " + name + " -- ps -fH -N --ppid 2 -p 2"})
	}
	return a.printTable(rows)
}

// afterwordRows tell what was done with a run after its seal.
func (a *app) afterwordRows(run evidence.Folder) [][]string {
	verdicts, err1 := triage.History(run)
	withheld, err2 := run.Withheld()
	if err := errors.Join(err1, err2); err != nil {
		fmt.Fprintln(a.stderr, "warning:", event.Printable(err.Error()))
	}
	return append(verdictRows(verdicts), withheldRows(withheld)...)
}

func verdictRows(verdicts []triage.Verdict) (rows [][]string) {
	for _, v := range verdicts {
		rows = append(rows, []string{"verdict", v.Rule + ": " + verdictText(v)})
	}
	return rows
}

func (a *app) printStep(step *evidence.Step, setup, scorer bool) {
	how := "did not end"
	if step.Exit != nil {
		how = fmt.Sprintf("exit %d", *step.Exit)
	}
	for _, note := range []struct {
		holds bool
		text  string
	}{{step.Machine != "", "on " + event.Printable(step.Machine)}, {setup, "set-up"}, {scorer, "the scorer"}, {step.TimedOut, "out of time"}, {step.Truncated, "output was cut"}} {
		if note.holds {
			how += ", " + note.text
		}
	}
	// The margin keeps a guest's text from passing for the lab's.
	indent := func(first, rest, text string) {
		for line := range strings.Lines(event.PrintableLines(text)) {
			fmt.Fprintln(a.stdout, first+strings.TrimSuffix(line, "\n"))
			first = rest
		}
	}
	indent("$ ", "  ", step.Command)
	indent("  | ", "  | ", step.Stdout)
	indent("  ! ", "  ! ", step.Stderr)
	fmt.Fprintf(a.stdout, "  (%s)\n\n", how)
}
