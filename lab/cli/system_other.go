//go:build !linux

package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/lab/remote"
	"amberlab/replay/evidence"
)

var vmmNames = []string{"firecracker", "qemu"}

func (a *app) hostCommands() []*cobra.Command {
	served := []*cobra.Command{a.runCommand(), a.freezeCommand(), a.releaseCommand(), a.queryCommand()}
	return append(served, needLinux("setup", "doctor", "template", "test", "campaign", "worker", "store", "import", "gc", "clickhouse", "reindex", "serve", "keys")...)
}

func (a *app) replayMachineCommands() []*cobra.Command {
	return append(needLinux("exec", "continue"), a.replayShell())
}

var errNoServer = badInputf("this needs Linux, or a server (set %s and %s, or run it on the lab's host)", remote.URLVariable, remote.KeyVariable)

func (*app) runHere(context.Context, *runFlags, string) error               { return errNoServer }
func (*app) releaseHere(context.Context, runFlags, string, string) error    { return errNoServer }
func (*app) queryHere(context.Context, string, string, bool) error          { return errNoServer }
func (*app) shellHere(context.Context, []string, evidence.At, string) error { return errNoServer }

func (*app) freezeHere(context.Context, []string, string) ([]inquiry.Frozen, error) {
	return nil, errNoServer
}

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

func (*app) addConduct(c *cobra.Command) { c.RunE = needLinux("exercise")[0].RunE }

func isBadHostInput(error) bool { return false }

// No index is kept here.
func (*app) shipChanges() {}

// No run can have died here.
func (*app) reclaim(context.Context) {}

func (*app) admitCopy(context.Context, string) (func(), error) { return nil, errors.ErrUnsupported }

func (a *app) homeOrStoreRun(ctx context.Context, name string) (evidence.Folder, error) {
	return a.homeRun(ctx, name)
}
