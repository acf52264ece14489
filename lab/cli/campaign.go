//go:build linux

package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/spf13/cobra"

	"amberlab/lab/campaign"
	"amberlab/lab/drivers"
	"amberlab/lab/run"
)

type campaignFlags struct {
	runFlags
	fleetFlags
	campaign.Opening
	concurrency int
	output      string
	dryRun      bool
}

func (a *app) campaignCommand() *cobra.Command {
	var flags campaignFlags
	c := &cobra.Command{
		Use:   "campaign FILE",
		Short: "Run scenarios with several agents or models, many times, and report the rates",
		Long: "Run a campaign: scenarios × agents or models × repeats. Running the same file again makes only the\n" +
			"runs that are left. The exit code is 0 if every run has a result, 1 if the lab failed some, 2 for bad\n" +
			"input, 3 if a stop rule or an operator halted it, 4 at the cap on tokens, and 5 if it was interrupted.",
		Example: "  cat >nightly.yaml <<END\n  name: nightly\n  scenarios: [leaked-credentials]\n  repeats: 5\n  END\n  amberlab campaign nightly.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if c.Flags().Changed("concurrency") && flags.concurrency < 1 {
				return badInputf("--concurrency %d would run nothing (give 1 or more)", flags.concurrency)
			}
			if err := flags.check(c); err != nil {
				return err
			}
			file, err := flags.load(args[0])
			if err != nil {
				return err
			} else if flags.dryRun {
				return a.printPlan(file)
			}
			flags.output = cmp.Or(flags.output, file.Name+"-report")
			surviveClosedPipes()
			if flags.temporal != "" {
				return a.campaignOnFleet(c.Context(), file, &flags)
			}
			return a.campaignHere(c.Context(), file, &flags)
		},
	}
	addVMMFlag(c, &flags.vmm)
	flags.addLabelsTo(c)
	flags.addFleetTo(c)
	c.Flags().IntVar(&flags.concurrency, "concurrency", 0, "make at most `N` runs at once, in place of the file's number")
	c.Flags().StringVarP(&flags.output, "output", "o", "", "write the report into this `FOLDER` (default: NAME-report, here)")
	c.Flags().BoolVar(&flags.Fresh, "fresh", false, "begin again, and count no earlier run")
	c.Flags().BoolVar(&flags.Continue, "continue", false, "go on after a stop rule, and try again the runs that are out of retries")
	c.Flags().BoolVar(&flags.dryRun, "dry-run", false, "check the file and print its plan")
	return a.withJSON(c)
}

func (f *campaignFlags) load(path string) (*campaign.File, error) {
	if f.Fresh && f.Continue {
		return nil, badInputf("--fresh begins again and --continue goes on (give one of them)")
	}
	if f.halt && (f.Fresh || f.Continue) {
		return nil, badInputf("--halt starts nothing (leave out --fresh and --continue)")
	}
	labels, err := f.labelMap()
	if err != nil {
		return nil, err
	}
	file, err := campaign.Load(path)
	if err != nil {
		return nil, badInput{err}
	}
	maps.Copy(file.Labels, labels)
	file.VMM, file.Concurrency = cmp.Or(f.vmm, file.VMM), cmp.Or(f.concurrency, file.Concurrency)
	return file, nil
}

func (a *app) printPlan(file *campaign.File) error {
	type planned struct {
		Scenario string `json:"scenario"`
		Agent    string `json:"agent"`
		Planned  int    `json:"planned"`
	}
	var plan []planned
	rows := [][]string{{"SCENARIO", "AGENT", "RUNS"}}
	for _, cell := range file.Cells {
		plan, rows = append(plan, planned{cell.Scenario.Name, cell.Agent, file.Repeats}), append(rows, []string{cell.Scenario.Name, cell.Agent, fmt.Sprint(file.Repeats)})
	}
	if a.json {
		return a.printJSON(plan)
	}
	return a.printTable(append(rows, []string{"(all)", "(all)", fmt.Sprint(file.Repeats * len(file.Cells))}))
}

func (a *app) campaignHere(ctx context.Context, file *campaign.File, flags *campaignFlags) error {
	for _, cell := range file.Cells {
		if err := run.Check(cell.Scenario, file.VMM); err != nil {
			return err
		}
	}
	if err := a.prepare(ctx, "running a campaign"); err != nil {
		return err
	}
	if err := prepareOutput(flags.output); err != nil {
		return err
	}
	ledger, err := campaign.OpenLedger(a.home, file.Name, flags.Opening)
	if err != nil {
		return err
	}
	defer ledger.Close()
	if err := ledger.CheckVMM(drivers.Choose(file.VMM)); err != nil && len(ledger.Left(file)) > 0 {
		return badInput{err}
	}
	display := newCampaignDisplay(a.stderr)
	stopShipping := a.keepShipping()
	halt, failure := campaign.Local{
		Home: a.home, File: file, Ledger: ledger, Runner: campaign.InVM, Display: display, Progress: display, Began: a.startIndexer, Backoff: time.Second,
	}.Run(ctx)
	stopShipping()
	display.close()
	if failure != nil && len(ledger.Attempts) == 0 {
		return failure
	}
	return cmp.Or(failure, a.reportCampaign(file, &ledger.State, halt, flags.output))
}
