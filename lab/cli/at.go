package cli

import (
	"github.com/spf13/cobra"

	"amberlab/replay/evidence"
)

// addAtFlag gives a command --at, for Folder.MachineAt and restore.Frozen.
func addAtFlag(c *cobra.Command) *evidence.At {
	at := new(evidence.AtFreeze)
	c.Flags().Var(at, "at", "take the run as it was after this step of the agent's")
	return at
}
