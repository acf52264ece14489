//go:build linux

package cli

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"amberlab/lab/home"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

const indexerName = "indexer"

func (a *app) index() (index.Config, error) {
	program, err := os.Executable()
	return index.Config{
		Runs: a.home.Runs(), Dir: a.home.Index(), Engine: a.home.Engine(),
		Command: []string{program, indexerName, string(a.home)}, Verdicts: indexedVerdicts,
	}, err
}

func indexedVerdicts(folder string) (rows []index.Verdict, err error) {
	all, err := triage.History(evidence.Folder(folder))
	for _, v := range all {
		rows = append(rows, index.Verdict{Rule: v.Rule, MatchSeq: v.MatchSeq, Verdict: v.Verdict, Who: v.Who, Why: v.Why, Key: string(v.Key), Time: v.Time.UTC()})
	}
	return rows, err
}

func (a *app) queryHere(ctx context.Context, sql, name string, header bool) error {
	format, err := index.ParseFormat(name)
	if err != nil {
		return badInput{err}
	}
	if header {
		format = format.WithHeader()
	}
	if _, err := a.listRuns(ctx); err != nil {
		return err
	}
	config, err := a.index()
	if err != nil {
		return err
	}
	out, warnings := guarded(a.stdout), guarded(a.stderr)
	config.Warnings = warnings
	return errors.Join(index.Query(ctx, config, sql, format, out), out.Close(), warnings.Close())
}

func (a *app) indexerCommand() *cobra.Command {
	return &cobra.Command{
		Use: indexerName + " HOME", Hidden: true,
		Short: "Follow the journals into ClickHouse; run and query start this themselves",
		Args:  cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			a.home = home.Home(args[0])
			config, err := a.index()
			if err != nil {
				return err
			}
			return index.Serve(c.Context(), config)
		},
	}
}
