//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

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
		LoadSettings: a.indexSettings,
	}, err
}

func (a *app) indexSettings() (index.Settings, error) {
	stored, err := index.LoadSettings(a.home.ClickHouse())
	return stored.WithEnvironment(), a.home.Explain(err)
}

// startIndexer has the journals streamed into ClickHouse. A run does not depend on it.
func (a *app) startIndexer() {
	config, err := a.index()
	if err == nil {
		err = index.Start(config)
	}
	if err != nil {
		fmt.Fprintln(a.stderr, "warning: the run is recorded, but not yet indexed:", err)
	}
}

// shipChanges sends what is new to a ClickHouse server, whose readers do not wait for this host.
func (a *app) shipChanges() {
	if settings, err := a.indexSettings(); err == nil && settings.DSN != "" {
		a.startIndexer()
	}
}

// keepShipping is shipChanges until the result is called, and once more then.
func (a *app) keepShipping() (done func()) {
	config, err := a.index()
	if settings, _ := a.indexSettings(); err != nil || settings.DSN == "" { // startIndexer tells of errors
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var keeper sync.WaitGroup
	keeper.Go(func() { index.Keep(ctx, config) })
	return func() {
		cancel()
		keeper.Wait()
		a.startIndexer()
	}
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
