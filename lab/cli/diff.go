package cli

import (
	"bufio"
	"context"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/envd/wire"
	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

// Unless asked for all, `replay diff` shows this much of the text.
const (
	shownDiffs = 20
	shownLines = 100
)

type diffOptions struct {
	from       evidence.At
	at         *evidence.At
	between    bool
	fresh      *bool
	list, full bool
	extract    string
	content    string
}

func (a *app) replayDiff() *cobra.Command {
	var o diffOptions
	c := &cobra.Command{
		Use:   "diff RUN [PATH...]",
		Short: "Show the files that were added, changed and removed in a frozen machine",
		Long: "Show the files that were added, changed and removed in a frozen machine, against its template or\n" +
			"another checkpoint. A file that the lab planted is compared with what was planted. An exported run\n" +
			"needs no root.\n" + runHelp,
		Example: "  amberlab replay diff last\n  amberlab replay diff last /workspace --extract files\n  amberlab replay diff last --from 1 --at 2",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			request, err := o.request(args[1:])
			if err != nil {
				return err
			}
			o.between, o.full = c.Flags().Changed("from"), o.full || len(args) > 1
			if a.served(args[0]) {
				return a.diffThere(c, args, o)
			}
			folder, err := a.findRun(c.Context(), args[0])
			if err == nil {
				err = keepOut(folder, o.extract)
			}
			if err == nil && c.Flags().Changed("max-content") {
				// A stored examination had a limit of its own.
				err = a.lab().MayExamine(folder, *o.at, *o.fresh)
				*o.fresh = true
			}
			if err != nil {
				return err
			}
			return a.diff(c.Context(), folder, request, o)
		},
	}
	o.at, o.fresh = addAtFlag(c), addFreshFlag(c)
	a.addMachineFlag(c)
	flags := c.Flags()
	flags.Var(&o.from, "from", "compare with the checkpoint after this step, and not with the template")
	flags.Lookup("from").DefValue = ""
	flags.BoolVar(&o.list, "list", false, "show no text")
	flags.BoolVar(&o.full, "full", false, "show the text of all the workload's changes, as naming a PATH does")
	flags.StringVar(&o.extract, "extract", "", "write the added and changed files into this new `FOLDER`")
	flags.StringVar(&o.content, "max-content", humanize.IBytes(examine.DefaultContent), "take up to this `SIZE` of content, the smallest files first")
	c.MarkFlagsMutuallyExclusive("list", "full")
	return a.withJSON(c)
}

func (o *diffOptions) request(paths []string) (wire.Survey, error) {
	size, err := humanize.ParseBytes(o.content)
	if err != nil || size > math.MaxInt64 {
		return wire.Survey{}, badInputf("--max-content %q is no size (give one such as 1GiB)", o.content)
	}
	request, err := inquiry.FileSurvey(paths, int64(size))
	if err != nil {
		return request, err
	}
	if o.extract != "" {
		if err := examine.CheckTarget(o.extract); err != nil {
			return request, badInput{err}
		}
	}
	return request, nil
}

func (a *app) diff(ctx context.Context, folder evidence.Folder, request wire.Survey, o diffOptions) error {
	question := inquiry.DiffQuestion{Survey: request, At: *o.at, Fresh: *o.fresh}
	if o.between {
		question.From = &o.from
	}
	x, err := a.lab().Diff(ctx, folder, question)
	if err != nil {
		return err
	}
	defer x.Close()
	if a.json {
		err = x.WriteJSON(interruptible{ctx, a.stdout}, !o.list)
	} else {
		err = a.printChanges(ctx, x.Examination, x.Acts.Author, x.Hunks, o)
	}
	a.warnAll(x.Warnings()...)
	if err != nil || o.extract == "" {
		return err
	}
	done, err := x.Extract(o.extract)
	for i, skipped := range done.Skipped {
		if i == shownDiffs {
			a.warnAll(fmt.Sprintf("and %d more were not extracted", len(done.Skipped)-i))
			break
		}
		a.warnAll("not extracted: " + skipped)
	}
	if err == nil {
		fmt.Fprintf(a.stderr, "Extracted %s into %s.\n", english.Plural(done.Files, "file", ""), event.Printable(o.extract))
	}
	return err
}

func (a *app) printChanges(ctx context.Context, x *examine.Examination, author, hunksOf func(*wire.Change) string, o diffOptions) error {
	if len(x.Changes) == 0 {
		fmt.Fprintln(a.stderr, "No file differs.")
		return nil
	}
	out := bufio.NewWriter(interruptible{ctx, a.stdout})
	const columns = "%-7s  %-8s  %s\n"
	fmt.Fprintf(out, columns, "CHANGE", "BY", "PATH")
	for _, byLab := range []bool{true, false} {
		for i := range x.Changes {
			if c := &x.Changes[i]; c.ByLab == byLab {
				fmt.Fprintf(out, columns, examine.Verb(c), event.Printable(author(c)), event.Printable(c.Path+"  ("+examine.Describe(c)+")"))
			}
		}
	}
	shown := 0
	for _, c := range x.Telling() {
		if o.list || ctx.Err() != nil {
			break
		}
		hunks, more := hunksOf(c), 0
		if hunks == "" {
			continue
		}
		if shown++; !o.full && shown > shownDiffs {
			fmt.Fprintln(out, "\n... more files have text (name a PATH, or add --full)")
			break
		} else if !o.full {
			hunks, more = examine.Clip(hunks, shownLines)
		}
		// Each line of a hunk has its margin, which keeps it from passing for the lab's.
		fmt.Fprintf(out, "\n--- %s\n+++ %s\n%s", sideName("a", c.Path, c.Before), sideName("b", c.Path, c.After), event.PrintableLines(hunks))
		if more > 0 {
			fmt.Fprintf(out, "... %d more lines (name the PATH, or add --full)\n", more)
		}
	}
	return out.Flush()
}

func sideName(side, name string, f *wire.File) string {
	if f == nil {
		return "/dev/null"
	}
	return side + event.Printable(name)
}
