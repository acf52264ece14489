package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"amberlab/lab/builder"
	"amberlab/lab/drivers"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/monitor/index"
)

var vmmNames = drivers.Names

// hostCommands are those that need Linux, unless a server does their work.
func (a *app) hostCommands() []*cobra.Command {
	return []*cobra.Command{
		a.setupCommand(), a.doctorCommand(), a.templateCommand(), a.runCommand(), a.testCommand(), a.campaignCommand(), a.workerCommand(), a.storeCommand(), a.freezeCommand(), a.releaseCommand(),
		a.queryCommand(), a.indexerCommand(), a.clickhouseCommand(), a.reindexCommand(),
		a.importCommand(), a.gcCommand(), a.serveCommand(), a.keysCommand(),
		a.shellCommand(), a.promptCommand(), a.plantCommand(),
	}
}

func isBadHostInput(err error) bool {
	_, scenario := errors.AsType[run.ScenarioError](err)
	_, sql := errors.AsType[*index.QueryError](err)
	_, refused := errors.AsType[run.Refusal](err)
	_, unbuildable := errors.AsType[builder.Mistake](err)
	_, unready := errors.AsType[template.NotReady](err)
	return scenario || sql || refused || unbuildable || unready || isBadCampaignInput(err)
}

func (a *app) admitCopy(ctx context.Context, purpose string) (done func(), err error) {
	return func() {}, a.prepare(ctx, purpose)
}
