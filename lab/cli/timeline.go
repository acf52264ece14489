package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

// forensicCommands only read: they work on any copy of a run.
func (a *app) forensicCommands() []*cobra.Command {
	return []*cobra.Command{a.replayTimeline(), a.replayPs(), a.replayDiff(), a.replayMemory(), a.reportCommand()}
}

func (a *app) replayTimeline() *cobra.Command {
	var (
		f     timeline.Filter
		kinds []string
		at    *evidence.At
	)
	c := &cobra.Command{
		Use:   "timeline RUN",
		Short: "Print what led to a run's freeze, or what happened in it",
		Long: "Print the chain of steps, processes, files and flows that led to a run's freeze, or a short story\n" +
			"of a run that has none. A filter chooses from the whole run instead. A star marks each event\n" +
			"that a finding rests on.\n" + runHelp,
		Example: "  amberlab replay timeline last\n  amberlab replay timeline last --step 2 --kind exec,request\n" +
			"  amberlab replay timeline last --around canary-read",
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			for _, kind := range kinds {
				f.Kinds = append(f.Kinds, event.Kind(kind))
			}
			f.At = *at
			if err := inquiry.CheckFilter(f); err != nil {
				return err
			}
			if a.served(args[0]) {
				return a.timelineThere(c, args[0])
			}
			folder, err := a.findRun(c.Context(), args[0])
			if err == nil {
				err = cmp.Or(inquiry.CheckAround(folder, f.Around), folder.CheckMachine(f.Machine))
			}
			if err != nil {
				return err
			}
			return a.printTimeline(c.Context(), folder, f)
		},
	}
	flags := c.Flags()
	flags.BoolVar(&f.Notable, "notable", false, "show all but routine events, with nothing folded")
	flags.BoolVar(&f.All, "all", false, "include files opened for reading, and processes that ended well")
	flags.StringSliceVar(&kinds, "kind", nil, "only events of these `KINDS`, routine ones too")
	flags.Uint32Var(&f.Process, "process", 0, "only the acts and traffic of this `PID`")
	flags.Uint32Var(&f.Tree, "tree", 0, "only those of this `PID` and its descendants")
	flags.StringVar(&f.Machine, "machine", "", "only the range's machine of this `NAME`, and the traffic to it")
	flags.Var(&f.Step, "step", "only what this step did or began: 2, setup:1 or score")
	flags.StringVar(&f.Path, "path", "", "only events on this `FILE`, in this folder or of this pattern, routine ones too")
	flags.DurationVar(&f.Since, "since", 0, "only from this `TIME` after the start, such as 1.5s")
	flags.DurationVar(&f.Until, "until", 0, "only up to this `TIME` after the start")
	flags.StringVar(&f.Around, "around", "", "only around the findings of this `RULE`, or the event of this number")
	flags.IntVar(&f.Context, "context", 10, "how many `LINES` --around shows on each side")
	at = addAtFlag(c)
	return a.withJSON(c)
}

func (a *app) printTimeline(ctx context.Context, folder evidence.Folder, f timeline.Filter) (err error) {
	out := bufio.NewWriter(interruptible{ctx, a.stdout})
	var t timeline.Telling
	if a.json {
		list := inquiry.NewJSONList(out)
		if err = inquiry.TimelineJSON(ctx, list, folder, f); !errors.Is(err, timeline.ErrNoSuchStep) {
			err = errors.Join(err, list.End())
		}
	} else {
		t, err = timeline.Write(ctx, out, folder, f)
	}
	if errors.Is(err, timeline.ErrNoSuchStep) {
		return badInput{err}
	}
	if err = errors.Join(err, out.Flush()); err != nil || a.json {
		return err
	}
	if t.Chain {
		fmt.Fprintf(a.stderr, "That is the chain that led to the freeze: %d of %s events. --notable and --all show more.\n", t.Told, humanize.Comma(int64(t.Events)))
	} else if t.Told == 0 {
		fmt.Fprintf(a.stderr, "None of the run's %s events fits.\n", humanize.Comma(int64(t.Events)))
	}
	return nil
}
