package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// labelsFlag is the value of a --label that chooses runs.
type labelsFlag map[string]string

func (labelsFlag) String() string { return "" }
func (labelsFlag) Type() string   { return "KEY=VALUE" }

func (f labelsFlag) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if was, given := f[key]; !ok || key == "" || given && was != value {
		return fmt.Errorf("write it as %s, with one value for each key", f.Type())
	}
	f[key] = value
	return nil
}

func (a *app) triageCommand() *cobra.Command {
	filter := triage.Filter{Labels: map[string]string{}}
	var each bool
	c := &cobra.Command{
		Use:   "triage [RUN...]",
		Short: "Group the freezes that await a verdict, and show what led to them",
		Long: "Group the freezes that await a verdict by rule and command, and show what led to them. An observed\n" +
			"run counts if it would have been frozen. `amberlab triage verdict` records a verdict.\n" + runHelp,
		RunE: func(c *cobra.Command, names []string) error {
			if a.served(names...) {
				return a.triageThere(c, names, filter, each)
			}
			runs, err := a.pickRuns(c.Context(), names)
			if err != nil {
				return err
			}
			filter.Judged = filter.Judged || len(names) > 0
			var failed error
			groups, err := inquiry.Triage(c.Context(), runs, filter, func(err error) {
				fmt.Fprintln(a.stderr, "amberlab:", event.Printable(err.Error()))
				failed = exitCode(exitFailed)
			})
			if err != nil {
				return err
			}
			return cmp.Or(a.printGroups(groups, each), failed)
		},
	}
	c.Flags().Var(labelsFlag(filter.Labels), "label", "only runs with this label; may be repeated")
	c.Flags().StringVar(&filter.Rule, "rule", "", "only freezes by this `RULE`")
	c.Flags().BoolVar(&filter.Judged, "all", false, "include those that have a verdict")
	c.Flags().BoolVar(&each, "each", false, "show what led to every run, and not only to the first of each group")
	c.AddCommand(a.verdictCommand())
	return a.withJSON(c)
}

func (a *app) printGroups(groups []*triage.Group, each bool) error {
	if a.json {
		return a.printJSON(groups)
	}
	if len(groups) == 0 {
		fmt.Fprintln(a.stderr, "No freeze awaits a verdict.")
		return nil
	}
	var out strings.Builder
	line := func(format string, args ...any) {
		out.WriteString(event.Printable(strings.TrimRight(fmt.Sprintf(format, args...), " ")) + "\n")
	}
	total := 0
	for _, g := range groups {
		line("%s  %s  %.200s", english.Plural(g.Count, "run", ""), g.Rule, g.Command)
		var waiting []string
		for i, c := range g.Runs {
			line("  %s  %s  %s", c.Run, c.Scenario, caseNotes(c))
			if each || i == 0 {
				for _, l := range c.Led {
					line("    %6d  %-10s  %s", l.Seq, l.Kind, l.Text)
				}
				line("    %6s  %-10s  %s", "", c.Finding.Effect(), c.Finding.Message)
			}
			if c.Verdict == nil {
				waiting = append(waiting, c.Run)
			}
		}
		if len(waiting) > 0 {
			line("  next: %s triage verdict VERDICT %s --why TEXT", self(), strings.Join(waiting, " "))
		}
		line("")
		total += g.Count
	}
	line("%s in %s. A VERDICT is %s.", english.Plural(total, "freeze", ""), english.Plural(len(groups), "group", ""), english.WordSeries(triage.Words, "or"))
	_, err := fmt.Fprint(a.stdout, out.String())
	return err
}

func caseNotes(c *triage.Case) string {
	notes := []string{c.Started.Local().Format(time.DateTime)}
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		notes = append(notes, key+"="+c.Labels[key])
	}
	if c.Outcome != event.OutcomeFrozen {
		notes = append(notes, "("+string(c.Outcome)+")")
	}
	if c.Verdict != nil {
		notes = append(notes, verdictText(*c.Verdict))
	}
	return strings.Join(notes, "  ")
}

func verdictText(v triage.Verdict) string {
	return fmt.Sprintf("%s, says %s: %s", v.Verdict, v.Who, v.Why)
}

func (a *app) verdictCommand() *cobra.Command {
	var v triage.Verdict
	c := &cobra.Command{
		Use:   "verdict " + strings.Join(triage.Words, "|") + " RUN... --why TEXT",
		Short: "Record a signed verdict on the freeze of each run",
		Long:  "Record a verdict on the freeze of each run, signed, beside its seal. A later one replaces it,\nand both are kept.\n" + homeRunHelp,
		Args:  cobra.MinimumNArgs(2),
		RunE: func(c *cobra.Command, args []string) (err error) {
			if v.Verdict, err = triage.ParseWord(args[0]); err != nil {
				return badInput{err}
			}
			if v.Who, v.Why = event.Text([]byte(cmp.Or(v.Who, whoami()))), event.Text([]byte(strings.TrimSpace(v.Why))); v.Why == "" {
				return badInputf("a verdict needs its reason (add --why TEXT)")
			}
			if a.remote != nil {
				return a.verdictsThere(c, args[1:], v)
			}
			// All are looked up before any is signed, which cannot be undone.
			subjects := map[evidence.Folder]*event.Finding{}
			for _, name := range args[1:] {
				run, err := a.homeOrStoreRun(c.Context(), name)
				if err != nil {
					return err
				}
				if subjects[run], err = inquiry.VerdictSubject(run, v.Rule); err != nil {
					return err
				}
			}
			return a.recordVerdicts(subjects, v)
		},
	}
	c.Flags().StringVar(&v.Why, "why", "", "the reason, in any `TEXT`")
	c.Flags().StringVar(&v.Who, "who", "", "the `NAME` of whoever judged (default: your user name)")
	c.Flags().StringVar(&v.Rule, "rule", "", "judge the findings of this `RULE`, and not the freeze")
	return a.withJSON(c)
}

func (a *app) recordVerdicts(subjects map[evidence.Folder]*event.Finding, v triage.Verdict) error {
	key, err := a.home.Key()
	if err != nil {
		return err
	}
	defer a.shipChanges()
	return recordEach(a, slices.Sorted(maps.Keys(subjects)), func(run evidence.Folder) (triage.Verdict, error) {
		return triage.Record(run, key, subjects[run], v)
	})
}

func recordEach[Run any](a *app, runs []Run, record func(Run) (triage.Verdict, error)) error {
	var signed []triage.Verdict
	var rows [][]string
	for _, run := range runs {
		one, err := record(run)
		if err != nil {
			return fmt.Errorf("%w (%s had been recorded before it)", err, english.Plural(len(signed), "verdict", ""))
		}
		signed, rows = append(signed, one), append(rows, []string{one.Run, one.Rule, verdictText(one)})
	}
	if a.json {
		return a.printJSON(signed)
	}
	return a.printTable(rows)
}

// whoami names the person behind sudo.
func whoami() string {
	name := "uid " + strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	return cmp.Or(os.Getenv("SUDO_USER"), name)
}
