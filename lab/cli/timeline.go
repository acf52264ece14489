package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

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
			if err := checkFilter(f); err != nil {
				return err
			}
			folder, err := a.findRun(c.Context(), args[0])
			if err == nil {
				err = checkAround(folder, f.Around)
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
	flags.Var(&f.Step, "step", "only what this step did or began: 2, setup:1 or score")
	flags.StringVar(&f.Path, "path", "", "only events on this `FILE`, in this folder or of this pattern, routine ones too")
	flags.DurationVar(&f.Since, "since", 0, "only from this `TIME` after the start, such as 1.5s")
	flags.DurationVar(&f.Until, "until", 0, "only up to this `TIME` after the start")
	flags.StringVar(&f.Around, "around", "", "only around the findings of this `RULE`, or the event of this number")
	flags.IntVar(&f.Context, "context", 10, "how many `LINES` --around shows on each side")
	at = addAtFlag(c)
	return a.withJSON(c)
}

// maxContext keeps the lines that wait for a finding in bounded memory.
const maxContext = 10_000

func checkFilter(f timeline.Filter) error {
	for _, kind := range f.Kinds {
		if !slices.Contains(event.Kinds, kind) {
			return badInputf("--kind %q is no kind of event (choose from %s)", kind, strings.Trim(fmt.Sprint(event.Kinds), "[]"))
		}
	}
	switch {
	case f.Since < 0 || f.Until < 0 || f.Until != 0 && f.Until < f.Since:
		return badInputf("--since %s and --until %s leave no time (count both from the run's start)", f.Since, f.Until)
	case f.Context < 0 || f.Context > maxContext:
		return badInputf("--context %d is out of range (give 0 to %d)", f.Context, maxContext)
	}
	return nil
}

func checkAround(folder evidence.Folder, around string) error {
	if around == "" {
		return nil
	}
	result, err := folder.Result()
	if err != nil {
		return err
	}
	if seq, err := strconv.ParseUint(around, 10, 64); err == nil {
		if seq < 1 || seq > result.Events {
			return badInputf("run %s has no event %d (give 1 to %d)", result.ID, seq, result.Events)
		}
	} else if !slices.ContainsFunc(result.Findings, func(f event.Finding) bool { return f.Rule == around }) {
		return badInputf("run %s has no finding of %q (`amberlab show` lists its findings)", result.ID, around)
	}
	return nil
}

func (a *app) printTimeline(ctx context.Context, folder evidence.Folder, f timeline.Filter) (err error) {
	out := bufio.NewWriter(interruptible{ctx, a.stdout})
	var t timeline.Telling
	if a.json {
		list := jsonList{to: out}
		t, err = timeline.Tell(ctx, folder, f, false, func(l timeline.Line) error {
			if l.Event == nil {
				return nil
			}
			return list.add(l.Event)
		})
		if !errors.Is(err, timeline.ErrNoSuchStep) {
			list.end()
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

// jsonList writes one JSON array, without holding it in memory.
type jsonList struct {
	to    *bufio.Writer
	begun bool
}

func (l *jsonList) add(v any) error {
	text, err := encodeJSON(v, "")
	if err != nil {
		return err
	}
	separator := "["
	if l.begun {
		separator = ","
	}
	l.begun = true
	_, err = fmt.Fprintf(l.to, "%s\n%s", separator, text)
	return err
}

func (l *jsonList) end() {
	if !l.begun {
		fmt.Fprint(l.to, "[")
	}
	fmt.Fprint(l.to, "\n]\n")
}
