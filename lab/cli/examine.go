package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"amberlab/envd/wire"
	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

var wholeSurvey = wire.Survey{Processes: true, Files: true, MaxContent: examine.DefaultContent}

func addFreshFlag(c *cobra.Command) *bool {
	return c.Flags().Bool("fresh", false, "examine a copy of the machine, even if the run holds an examination or another lab sealed it")
}

// examineForExport gives a frozen run the annex with which `ps`, `diff` and
// `report` need no machine. A guest that cannot be examined is still evidence.
func (a *app) examineForExport(ctx context.Context, folder evidence.Folder) {
	annex, err := examine.Stored(folder)
	own, _ := a.home.PublicKey() // a reviewer has no home
	// Another's examination does not stand in for that of the lab which made the run.
	if err != nil || annex != nil && (annex.Key == own || !a.lab().SealedHere(folder)) {
		return
	}
	if _, err := a.lab().KeptMachine(folder, evidence.AtFreeze); err != nil {
		return
	}
	if err := a.addExamination(ctx, folder); err != nil && ctx.Err() == nil {
		lack := "no examination, so `replay ps` and `replay diff` will need a VM: "
		if annex != nil {
			lack = "only another lab's examination: "
		}
		a.warnAll("the bundle has " + lack + err.Error())
	}
}

func (a *app) addExamination(ctx context.Context, folder evidence.Folder) error {
	if !a.lab().SealedHere(folder) {
		return errors.New("this lab did not seal the run, so its machine was not started")
	}
	given, err := os.Stat(string(folder))
	if own, _ := os.Stat(filepath.Join(a.home.Runs(), folder.ID())); err != nil || !os.SameFile(given, own) {
		return errors.New("the run is not in this home (import it first)")
	}
	x, err := a.lab().ExamineCopy(ctx, folder, evidence.AtFreeze, wholeSurvey)
	if err != nil {
		return err
	}
	defer x.Close()
	key, err := a.home.Key()
	if err != nil {
		return err
	}
	annex, err := folder.FillAnnex(key, examine.AnnexKind, x.Store)
	if err == nil {
		fmt.Fprintf(a.stderr, "Examined the frozen machine, and added that to the run as the annex %s.\n", annex.Name())
	}
	return err
}

// keepOut refuses to write into a run's folder, which would break its seal.
func keepOut(folder evidence.Folder, target string) error {
	run, err := os.Stat(string(folder))
	if target == "" || err != nil {
		return nil
	}
	dir, err := filepath.Abs(target)
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, run) {
			return badInputf("%s is in the run's folder, whose seal it would break (name another place)", target)
		}
	}
	return err
}

// lab is the home, with the templates of any bundles that have been opened.
func (a *app) lab() inquiry.Lab {
	return inquiry.Lab{Home: a.home, Machine: a.machine, Warn: func(warning string) { a.warnAll(warning) }, Template: a.templateOf, Admit: a.admitCopy}
}

func (a *app) warnAll(warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(a.stderr, "warning:", event.Printable(warning))
	}
}
