package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"amberlab/lab/api"
	"amberlab/lab/remote"
)

func (a *app) queryCommand() *cobra.Command {
	var name string
	var header bool
	c := &cobra.Command{
		Use:     "query SQL",
		Short:   "Run read-only SQL on the tables events, findings, runs and verdicts",
		Example: `  amberlab query "SELECT kind, count() FROM events GROUP BY kind"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			format := a.queryFormat(name)
			if a.remote == nil {
				return a.queryHere(c.Context(), args[0], format, header)
			}
			if format = strings.ToLower(format); header && (format == "tsv" || format == "csv") {
				format += "-header"
			}
			return a.relay(c.Context(), remote.Request{Path: "/query", Body: api.QueryRequest{SQL: args[0], Format: format}})
		},
	}
	c.Flags().StringVar(&name, "format", "", "table, tsv, csv or json (default: table on a terminal, else tsv)")
	c.Flags().BoolVar(&header, "header", false, "start tsv or csv with the columns' names")
	return a.withJSON(c)
}

func (a *app) queryFormat(name string) string {
	switch {
	case name != "":
		return name
	case a.json:
		return "json"
	case isTerminal(a.stdout):
		return "table"
	}
	return "tsv"
}
