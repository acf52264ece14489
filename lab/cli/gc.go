//go:build linux

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/lab/gc"
	"amberlab/replay/triage"
)

const (
	day      = 24 * time.Hour
	usualAge = 30 * day
)

// ageFlag is a duration that may be in days.
type ageFlag time.Duration

func (*ageFlag) String() string { return "" }
func (*ageFlag) Type() string   { return "AGE" }

func (f *ageFlag) Set(text string) error {
	age, err := time.ParseDuration(text)
	if digits, ok := strings.CutSuffix(text, "d"); ok {
		var days uint64
		days, err = strconv.ParseUint(digits, 10, 16)
		age = time.Duration(days) * day
	}
	if *f = ageFlag(age); err != nil || age < 0 {
		return errors.New("it is no age (write it as in 30d, 12h or 0)")
	}
	return nil
}

func (a *app) gcCommand() *cobra.Command {
	o := gc.Options{Labels: map[string]string{}}
	var dryRun, all, unshipped bool
	c := &cobra.Command{
		Use:   "gc [RUN...]",
		Short: "Remove old runs, and the templates that nothing needs",
		Long: "Remove the runs that are over 30 days old, apart from those that were frozen or have a verdict.\n" +
			"A frozen run goes only if it is named, or by --verdict. Templates that were replaced or\n" +
			"imported go too, once no run needs them.\n" + homeRunHelp,
		Example: "  amberlab gc --dry-run\n  amberlab gc --verdict false-alarm --older-than 7d",
		RunE: func(c *cobra.Command, names []string) (err error) {
			aged := c.Flags().Changed("older-than")
			if len(names) > 0 && (aged || len(o.Verdicts)+len(o.Labels) > 0) {
				return badInputf("runs are either named or chosen by flags (leave out one or the other)")
			}
			if c.Flags().Changed("verdict") && len(o.Verdicts) == 0 {
				return badInputf("--verdict is empty (use %s)", strings.Join(triage.Words, ", "))
			}
			if !aged && len(o.Verdicts) == 0 {
				o.OlderThan = usualAge
			}
			for i, word := range o.Verdicts {
				if o.Verdicts[i], err = triage.ParseWord(word); err != nil {
					return badInput{err}
				}
			}
			if _, err := a.listRuns(c.Context()); err != nil {
				return err
			}
			for _, name := range names {
				run, err := a.homeRun(c.Context(), name)
				if err != nil {
					return err
				}
				o.Named = append(o.Named, run)
			}
			if !unshipped {
				o.Hold = a.holdUnshipped(c.Context())
			}
			items, err := gc.Plan(a.home, o)
			if err != nil {
				return err
			}
			if !dryRun && slices.ContainsFunc(items, func(item *gc.Item) bool { return item.Remove }) {
				if err = a.home.Create(); err == nil {
					err = gc.Apply(c.Context(), a.home, items)
				}
				if _, none := os.Stat(a.home.Index()); none == nil {
					a.syncIndex(c.Context())
				}
			}
			return cmp.Or(err, a.printRemoved(items, dryRun, all))
		},
	}
	c.Flags().Var((*ageFlag)(&o.OlderThan), "older-than", "only runs that ended this long ago, such as 7d or 0 (default: 30d, or 0 with --verdict)")
	c.Flags().StringSliceVar(&o.Verdicts, "verdict", nil, "remove the runs with one of these `VERDICTS`, frozen or not, and no others")
	c.Flags().Var(labelsFlag(o.Labels), "label", "only runs with this label; may be repeated")
	c.Flags().BoolVarP(&dryRun, "dry-run", "n", false, "say what would go, and remove nothing")
	c.Flags().BoolVar(&all, "all", false, "also list what stays, and why")
	c.Flags().BoolVar(&unshipped, "unshipped", false, "also remove runs that have not reached the ClickHouse server")
	return a.withJSON(c)
}

func (a *app) printRemoved(items []*gc.Item, dryRun, all bool) error {
	verb := "removed"
	if dryRun {
		verb = "would remove"
	}
	var rows [][]string
	listed, counts, size := []*gc.Item{}, map[string]int{}, int64(0)
	for _, item := range items {
		if item.Remove {
			rows = append(rows, []string{verb, item.Kind, item.ID, item.Why})
			counts[item.Kind], size = counts[item.Kind]+1, size+item.Size
		} else if all {
			rows = append(rows, []string{"kept", item.Kind, item.ID, item.Why})
		}
		if item.Remove || all {
			listed = append(listed, item)
		}
	}
	if a.json {
		return a.printJSON(listed)
	}
	if err := a.printTable(rows); err != nil {
		return err
	}
	_, err := fmt.Fprintf(a.stdout, "In all, %s %s and %s, of %s, and kept %d.\n", verb, english.Plural(counts["run"], "run", ""),
		english.Plural(counts["template"], "template", ""), humanize.IBytes(uint64(size)), len(items)-counts["run"]-counts["template"])
	return err
}
