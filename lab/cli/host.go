//go:build linux

package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"amberlab/lab/host"
	"amberlab/vmm/firecracker"
)

func (a *app) setupCommand() *cobra.Command {
	var setup host.Setup
	c := &cobra.Command{
		Use:   "setup",
		Short: "Prepare this host and build the base template; after it, runs need no network",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			setup.Home = a.home
			t, err := setup.Run(c.Context(), a.stderr)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(t)
			}
			_, err = fmt.Fprintf(a.stdout, "Ready: template %s (%s) on %s %s, %s.\nNext: %s run SCENARIO\n",
				t.Name, t.ShortID(), t.VMM.Name, t.VMM.Version, t.VMM.Accelerator, self())
			return err
		},
	}
	addVMMFlag(c, &setup.VMM)
	c.Flags().StringVar(&setup.Firecracker, "firecracker", "",
		"use the Firecracker and jailer in `DIR` (default: those already set up, else those on PATH, else download v"+firecracker.PinnedVersion+")")
	c.Flags().StringVar(&setup.EngineArchive, "clickhouse-archive", "", "install ClickHouse from this copy of its npm package")
	return a.withJSON(c)
}

func (a *app) doctorCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "doctor",
		Short: "Say what this host can and cannot do",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			findings := host.Doctor(a.home)
			if err := a.printFindings(findings); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, func(f host.Finding) bool { return f.Status == host.Failure }) {
				return exitCode(exitFailed)
			}
			return nil
		},
	})
}

func (a *app) printFindings(findings []host.Finding) error {
	if a.json {
		return a.printJSON(findings)
	}
	var rows [][]string
	for _, f := range findings {
		rows = append(rows, []string{string(f.Status), f.Check, f.Detail})
		if f.Remedy != "" {
			rows = append(rows, []string{"", "", "remedy: " + f.Remedy})
		}
	}
	return a.printTable(rows)
}
