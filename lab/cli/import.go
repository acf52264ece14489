//go:build linux

package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
)

// runID is the form of the ids that runs are given.
var runID = regexp.MustCompile(`\A\d{8}-\d{6}-[0-9a-f]{7}\z`)

// clockSkew is how far ahead of this host's clock an imported run may have begun.
const clockSkew = 5 * time.Minute

func (a *app) importCommand() *cobra.Command {
	var keys keysFlag
	c := &cobra.Command{
		Use:   "import BUNDLE",
		Short: "Verify a bundle, and add its run to this home",
		Long: "Verify a bundle, and add its run to this home and its index. If the run is here already, add\n" +
			"the annexes that are new, if their keys are this lab's, known or given. No program in a bundle\n" +
			"is ever run on the host, and its template serves only for replay.",
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if info, err := os.Stat(args[0]); err != nil || !info.Mode().IsRegular() {
				return badInputf("there is no file %s (name one that `amberlab export` wrote)", args[0])
			}
			v, run, err := a.importBundle(c.Context(), args[0], keys)
			if err != nil {
				return err
			}
			rows := a.verificationRows(v)
			if v.Intact {
				a.syncIndex(c.Context())
				a.warnOfReplay(run)
				rows = append(rows, []string{"evidence", string(run)}, []string{"next", self() + " show " + v.ID})
			}
			if a.json {
				err = a.printJSON(struct {
					*inquiry.Verification
					Evidence evidence.Folder `json:"evidence,omitempty"`
				}{v, run})
			} else {
				err = a.printTable(rows)
			}
			if err == nil && !v.Intact {
				return fmt.Errorf("%s failed its check, so nothing was imported (get another copy, or give its key with --key)", args[0])
			}
			return err
		},
	}
	keys.addTo(c)
	return a.withJSON(c)
}

// importBundle changes the home only if the bundle is intact.
func (a *app) importBundle(ctx context.Context, path string, keys keysFlag) (*inquiry.Verification, evidence.Folder, error) {
	if err := a.home.Create(); err != nil {
		return nil, "", err
	}
	work, err := a.home.NewScratch(ctx, "import")
	if err != nil {
		return nil, "", err
	}
	defer work.Close()
	contents, err := a.bundles.unpack(ctx, path, work.Dir, false)
	if err != nil {
		return nil, "", err
	}
	v, err := a.lab().Verify(contents, keys, true)
	if err != nil || !v.Intact {
		return v, "", err
	}
	// Another id could catch names meant for this lab's runs, or stay `last` for ever.
	if !runID.MatchString(v.ID) || v.ID > time.Now().UTC().Add(clockSkew).Format("20060102-150405") {
		return nil, "", fmt.Errorf("import %s: %q is not the id of a run that has begun (check this host's clock; the bundle can be read where it is)", path, v.ID)
	}
	// One run that cannot be read would keep every template from being listed or removed.
	result, err := contents.Run.Result()
	_, unreadable := contents.Run.KeptMachines()
	if err = cmp.Or(err, unreadable); err == nil && result.ID != v.ID {
		err = fmt.Errorf("its result is that of run %q (the bundle can be read where it is)", result.ID)
	}
	if err != nil {
		return nil, "", fmt.Errorf("import %s: %w", path, err)
	}
	run := evidence.Folder(evidence.Folder(a.home.Runs()).Path(v.ID))
	trusted := slices.AppendSeq(slices.Clone(keys), maps.Keys(a.lab().KnownKeys()))
	if err := run.CanTake(contents.Run, trusted); err != nil {
		return nil, "", fmt.Errorf("import %s: %w", path, err)
	}
	take := func() error { return run.Take(contents.Run, trusted) }
	if v.Bundled == nil {
		return v, run, take()
	}
	return v, run, template.Adopt(ctx, a.home, v.Bundled, take)
}

// warnOfReplay says now what would keep a run's machine from being restored here.
func (a *app) warnOfReplay(run evidence.Folder) {
	machines, _ := run.KeptMachines() // the run has been checked
	for _, machine := range machines {
		t, err := template.Of(machine, a.home)
		if err == nil {
			_, _, err = t.On(a.home)
		}
		if err != nil {
			fmt.Fprintln(a.stderr, "warning: the run can be read here, but its machine cannot be restored:", event.Printable(err.Error()))
			return
		}
	}
}

// syncIndex has the index catch up with the runs. It would at the next query anyway.
func (a *app) syncIndex(ctx context.Context) {
	config, err := a.index()
	if err == nil {
		_, err = index.Sync(ctx, config)
	}
	if err != nil {
		fmt.Fprintln(a.stderr, "warning: the index has not caught up yet:", event.Printable(err.Error()))
	}
}
