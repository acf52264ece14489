package cli

import (
	"bufio"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

// forensicCommands only read: they work on any copy of a run.
func (a *app) forensicCommands() []*cobra.Command {
	return []*cobra.Command{a.replayTimeline()}
}

func (a *app) replayTimeline() *cobra.Command {
	var all bool
	c := &cobra.Command{
		Use:   "timeline RUN",
		Short: "Print what happened in a run, in order",
		Long:  "Print what happened in a run, in order.\n" + runHelp,
		Args:  cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			folder, err := a.findRun(c.Context(), args[0])
			if err != nil {
				return err
			}
			out := bufio.NewWriter(interruptible{c.Context(), a.stdout})
			if a.json {
				err = writeEvents(out, folder, all)
			} else {
				err = timeline.Write(out, folder, all)
			}
			return errors.Join(err, out.Flush())
		},
	}
	c.Flags().BoolVar(&all, "all", false, "include files opened for reading, and processes that ended well")
	return a.withJSON(c)
}

// writeEvents writes one JSON array, without holding it in memory.
func writeEvents(out *bufio.Writer, folder evidence.Folder, all bool) error {
	fmt.Fprint(out, "[")
	defer fmt.Fprint(out, "\n]\n")
	separator := "\n"
	return timeline.Walk(folder, all, func(e *event.Event) error {
		text, err := encodeJSON(e, "")
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", separator, text)
		}
		separator = ",\n"
		return err
	})
}
