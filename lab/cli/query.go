//go:build linux

package cli

import (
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

func (a *app) queryCommand() *cobra.Command {
	var name string
	var header bool
	c := &cobra.Command{
		Use:     "query SQL",
		Short:   "Run read-only SQL on the tables events, findings, runs and verdicts",
		Example: `  amberlab query "SELECT kind, count() FROM events GROUP BY kind"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			format, err := a.queryFormat(name)
			if err != nil {
				return badInput{err}
			}
			if header {
				format = format.WithHeader()
			}
			if _, err := a.listRuns(c.Context()); err != nil {
				return err
			}
			config, err := a.index()
			if err != nil {
				return err
			}
			out, warnings := guarded(a.stdout), guarded(a.stderr)
			config.Warnings = warnings
			return errors.Join(index.Query(c.Context(), config, args[0], format, out), out.Close(), warnings.Close())
		},
	}
	c.Flags().StringVar(&name, "format", "", "table, tsv, csv or json (default: table on a terminal, else tsv)")
	c.Flags().BoolVar(&header, "header", false, "start tsv or csv with the columns' names")
	return a.withJSON(c)
}

func (a *app) queryFormat(name string) (index.Format, error) {
	switch {
	case name != "":
		return index.ParseFormat(name)
	case a.json:
		return index.FormatJSON, nil
	case isTerminal(a.stdout):
		return index.FormatTable, nil
	}
	return index.FormatTSV, nil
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
