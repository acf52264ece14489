//go:build !linux

package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func (*app) hostCommands() []*cobra.Command {
	return needLinux("setup", "doctor", "template", "run", "test", "freeze", "release", "query", "import", "gc")
}

func (*app) replayMachineCommands() []*cobra.Command { return needLinux("exec", "shell", "continue") }

func needLinux(names ...string) (commands []*cobra.Command) {
	for _, name := range names {
		commands = append(commands, &cobra.Command{
			Use: name, Hidden: true, DisableFlagParsing: true,
			RunE: func(c *cobra.Command, _ []string) error {
				return badInputf("`%s` needs Linux (run it on the lab's host; this system can read exported runs)", c.CommandPath())
			},
		})
	}
	return commands
}

func isBadHostInput(error) bool { return false }

// No run can have died here.
func (*app) reclaim(context.Context) {}

func (*app) admitCopy(context.Context, string) (func(), error) { return nil, errors.ErrUnsupported }
