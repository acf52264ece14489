package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

var wholeSurvey = wire.Survey{Processes: true, Files: true, MaxContent: examine.DefaultContent}

// keptMachine is Folder.MachineAt for a run that has ended.
func keptMachine(folder evidence.Folder, at evidence.At) (*evidence.Kept, error) {
	if !folder.Sealed() {
		return nil, badInputf("run %s has not ended (wait for it, or freeze it)", folder.ID())
	}
	return folder.MachineAt(at)
}

func addFreshFlag(c *cobra.Command) *bool {
	return c.Flags().Bool("fresh", false, "examine a copy of the machine, even if the run holds an examination or another lab sealed it")
}

// examination returns the one that the run holds, if that will do, and otherwise
// takes one in a copy of the machine.
func (a *app) examination(ctx context.Context, folder evidence.Folder, at evidence.At, request wire.Survey, fresh bool) (*examine.Examination, error) {
	if at == evidence.AtFreeze && !fresh {
		if x, err := a.storedExamination(folder, request); x != nil || err != nil {
			return x, err
		}
	}
	if err := a.mayExamine(folder, at, fresh); err != nil {
		return nil, err
	}
	return a.examineCopy(ctx, folder, at, request)
}

// mayExamine keeps a command that reads from starting a stranger's machine unasked.
func (a *app) mayExamine(folder evidence.Folder, at evidence.At, fresh bool) error {
	if _, err := keptMachine(folder, at); err != nil || fresh || a.sealedHere(folder) {
		return err
	}
	return badInputf("this lab did not seal run %s, and examining it %s would start its machine (give --fresh, where you would run its scenario)", folder.ID(), at.Phrase())
}

// sealedHere takes the manifest's word, since no run is restored until its signature holds.
func (a *app) sealedHere(folder evidence.Folder) bool {
	own, err1 := a.home.PublicKey()
	seal, err2 := folder.Manifest()
	return err1 == nil && err2 == nil && seal.Key == own
}

func (a *app) storedExamination(folder evidence.Folder, request wire.Survey) (*examine.Examination, error) {
	annex, err := examine.Stored(folder)
	if annex == nil {
		return nil, err
	}
	x, err := examine.Load(annex)
	if err != nil {
		return nil, err
	}
	if seal, err := folder.Manifest(); err == nil && seal.Key != annex.Key {
		a.warnAll(fmt.Sprintf("the examination is signed by %s, which did not seal the run (--fresh makes a new one)", annex.Key))
	}
	if x.Keep(request.Under); !request.Files {
		x.Changes = nil
	}
	return x, nil
}

// examineForExport gives a frozen run the annex with which `ps`, `diff` and
// `report` need no machine. A guest that cannot be examined is still evidence.
func (a *app) examineForExport(ctx context.Context, folder evidence.Folder) {
	annex, err := examine.Stored(folder)
	own, _ := a.home.PublicKey() // a reviewer has no home
	// Another's examination does not stand in for that of the lab which made the run.
	if err != nil || annex != nil && (annex.Key == own || !a.sealedHere(folder)) {
		return
	}
	if _, err := keptMachine(folder, evidence.AtFreeze); err != nil {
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
	if !a.sealedHere(folder) {
		return errors.New("this lab did not seal the run, so its machine was not started")
	}
	given, err := os.Stat(string(folder))
	if own, _ := os.Stat(filepath.Join(a.home.Runs(), folder.ID())); err != nil || !os.SameFile(given, own) {
		return errors.New("the run is not in this home (import it first)")
	}
	x, err := a.examineCopy(ctx, folder, evidence.AtFreeze, wholeSurvey)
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

func (a *app) warnAll(warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(a.stderr, "warning:", event.Printable(warning))
	}
}
