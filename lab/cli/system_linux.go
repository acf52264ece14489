package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"amberlab/lab/run"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
)

// hostCommands are those that need Linux, as do the files that hold them.
func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{
		a.setupCommand(), a.doctorCommand(), a.templateCommand(), a.runCommand(), a.testCommand(), a.freezeCommand(), a.releaseCommand(),
		a.queryCommand(), a.indexerCommand(), a.importCommand(), a.gcCommand(),
	}
}

func isBadHostInput(err error) bool {
	_, scenario := errors.AsType[run.ScenarioError](err)
	_, sql := errors.AsType[*index.QueryError](err)
	_, refused := errors.AsType[run.Refusal](err)
	return scenario || sql || refused
}

// origins finds templates as templateOf does. The VMM is always the home's own.
func (a *app) origins(ctx context.Context) restore.Templates {
	return originFunc(func(machine evidence.Machine) (restore.Base, vmm.Snapshot, error) {
		t, err := a.templateOf(ctx, machine)
		if err != nil {
			return restore.Base{}, vmm.Snapshot{}, err
		}
		return t.On(a.home)
	})
}

type originFunc func(evidence.Machine) (restore.Base, vmm.Snapshot, error)

func (f originFunc) Origin(machine evidence.Machine) (restore.Base, vmm.Snapshot, error) {
	return f(machine)
}
