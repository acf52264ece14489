package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"path"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/timeline"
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

// listedChange is one entry of `replay diff --json`.
type listedChange struct {
	Verb string `json:"change"`
	*wire.Change
	LastAct *timeline.Trail `json:"last_act,omitempty"`
	Diff    string          `json:"diff,omitempty"`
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
			folder, err := a.findRun(c.Context(), args[0])
			if err == nil {
				err = keepOut(folder, o.extract)
			}
			if err == nil && c.Flags().Changed("max-content") {
				// A stored examination had a limit of its own.
				err = a.mayExamine(folder, *o.at, *o.fresh)
				*o.fresh = true
			}
			if err != nil {
				return err
			}
			return a.diff(c.Context(), folder, request, o)
		},
	}
	o.at, o.fresh = addAtFlag(c), addFreshFlag(c)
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
	request := wire.Survey{Files: true, MaxContent: int64(size)}
	for _, name := range paths {
		if !path.IsAbs(name) {
			return request, badInputf("%q is not a whole path in the guest (give one such as %s)", name, path.Join("/workspace", name))
		}
		request.Under = append(request.Under, path.Clean(name))
	}
	if o.extract != "" {
		if err := examine.CheckTarget(o.extract); err != nil {
			return request, badInput{err}
		}
	}
	return request, nil
}

// changes returns an examination whose Changes are those that o asks for.
func (a *app) changes(ctx context.Context, folder evidence.Folder, request wire.Survey, o diffOptions) (*examine.Examination, error) {
	take := func(at evidence.At) (*examine.Examination, error) {
		x, err := a.examination(ctx, folder, at, request, *o.fresh)
		if err == nil && x.Changes == nil {
			return nil, errors.Join(badInputf("the file changes of run %s were withheld (ask for an export that has them)", folder.ID()), x.Close())
		}
		return x, err
	}
	if !o.between {
		return take(*o.at)
	}
	from, err := take(o.from)
	if err != nil {
		return nil, err
	}
	defer from.Close()
	x, err := take(*o.at)
	if err == nil {
		x.Since(from)
	}
	return x, err
}

func (a *app) diff(ctx context.Context, folder evidence.Folder, request wire.Survey, o diffOptions) error {
	x, err := a.changes(ctx, folder, request, o)
	if err != nil {
		return err
	}
	defer x.Close()
	trails, err := x.Trails(ctx, folder, *o.at)
	if err != nil {
		return err
	}
	if a.json {
		err = a.printChangesAsJSON(ctx, x, trails, o)
	} else {
		err = a.printChanges(ctx, x, trails, o)
	}
	a.warnAll(x.FileOmissions...)
	if untaken := x.Untaken(); x.NoContent {
		a.warnAll("the files' content was withheld")
	} else if untaken > 0 {
		a.warnAll(fmt.Sprintf("the content of %s was not taken (name a PATH, or raise --max-content)", english.Plural(untaken, "file", "")))
	}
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

func (a *app) printChangesAsJSON(ctx context.Context, x *examine.Examination, trails examine.Trails, o diffOptions) error {
	list := jsonList{to: bufio.NewWriter(interruptible{ctx, a.stdout})}
	for i := range x.Changes {
		c := &x.Changes[i]
		entry := listedChange{Verb: examine.Verb(c), Change: c, LastAct: trails.Of(c)}
		if !o.list && !c.ByLab {
			entry.Diff = event.Encode([]byte(x.Hunks(c)))
		}
		if err := list.add(entry); err != nil {
			return err
		}
	}
	list.end()
	return list.to.Flush()
}

func (a *app) printChanges(ctx context.Context, x *examine.Examination, trails examine.Trails, o diffOptions) error {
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
				fmt.Fprintf(out, columns, examine.Verb(c), event.Printable(trails.Author(c)), event.Printable(c.Path+"  ("+examine.Describe(c)+")"))
			}
		}
	}
	shown := 0
	for _, c := range x.Telling() {
		if o.list || ctx.Err() != nil {
			break
		}
		hunks, more := x.Hunks(c), 0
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
