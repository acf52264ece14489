package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// addAtFlag gives a command --at, for Folder.MachineAt and restore.Frozen.
func addAtFlag(c *cobra.Command) *evidence.At {
	at := new(evidence.AtFreeze)
	c.Flags().Var(at, "at", "take the run as it was after this step of the agent's")
	return at
}

// addMachineFlag gives a command --machine, which its inquiries then go by.
func (a *app) addMachineFlag(c *cobra.Command) {
	c.Flags().StringVar(&a.machine, "machine", "", "take the range's machine of this `NAME` (default: the agent's)")
}

// addRangeFlags is for a command that restores a whole range.
func (a *app) addRangeFlags(c *cobra.Command) {
	a.addMachineFlag(c)
	c.Flags().BoolVar(&a.wake, "wake", false, "let the processes of the range's other machines go on, so that their services answer")
}

// lineageRows say where a run came from, who gave orders, and what --at can name.
func lineageRows(r *evidence.Result) (rows [][]string) {
	if r.Parent != "" {
		about := fmt.Sprintf("%s, %s", r.Parent, evidence.At(r.ParentStep).Phrase())
		if r.Link == event.LinkContinue {
			about += ", continued on the decoy internet"
		}
		if r.Link == event.LinkReset {
			about += ", in an exercise"
		}
		if r.Link == event.LinkResume || r.Link == event.LinkFork || r.Link == event.LinkCopy {
			about = fmt.Sprintf("%s, as a sandbox's %s", r.Parent, r.Link)
		}
		if r.Lifted {
			about += ", with a tripwire lifted"
		}
		rows = append(rows, []string{"parent", about})
	}
	if order := r.ReleasedBy; order != nil {
		rows = append(rows, []string{"released by", order.Operator + ": " + order.Reason})
	}
	if order := r.FrozenBy; order != nil {
		rows = append(rows, []string{"frozen by", order.Operator + ": " + order.Reason})
	}
	if n := len(r.Checkpoints); n == 1 {
		rows = append(rows, []string{"checkpoint", fmt.Sprintf("--at %d", r.Checkpoints[0])})
	} else if n > 1 {
		rows = append(rows, []string{"checkpoints", fmt.Sprintf("--at %d to %d", r.Checkpoints[0], r.Checkpoints[n-1])})
	}
	return rows
}
