//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/fleet"
	"amberlab/lab/campaign/store"
	"amberlab/lab/drivers"
	"amberlab/lab/image"
	"amberlab/lab/run"
)

// fleetFlags are those of a campaign that only a fleet has use for.
type fleetFlags struct {
	temporal string
	lease    time.Duration
	halt     bool
}

const minLease = 2 * time.Second

func (f *fleetFlags) addFleetTo(c *cobra.Command) {
	c.Flags().StringVar(&f.temporal, "temporal", "", "run it on the workers of the Temporal server at this `ADDRESS`")
	c.Flags().DurationVar(&f.lease, "lease", fleet.DefaultLease, "with --temporal: how long a worker that is cut off lets its runs go on")
	c.Flags().BoolVar(&f.halt, "halt", false, "with --temporal: freeze its live runs, and start no more")
}

func (f *fleetFlags) check(c *cobra.Command) error {
	for _, name := range []string{"temporal", "lease", "halt"} {
		if c.Flags().Changed(name) && f.temporal == "" {
			return badInputf("--%s is for a fleet, and no server is named (give --temporal HOST:PORT)", name)
		}
	}
	if f.lease < minLease {
		return badInputf("--lease %s would freeze runs at any delay (give %s or more)", f.lease, minLease)
	}
	return nil
}

// joinFleet reaches both services. The caller closes the client.
func (a *app) joinFleet(ctx context.Context, address string, display *campaignDisplay) (client.Client, *store.Bucket, error) {
	bucket, err := store.Of(a.home)
	if err != nil {
		return nil, nil, badInputf("a fleet needs a store: %w", err)
	}
	if err := bucket.Prepare(ctx); err != nil {
		return nil, nil, err
	}
	temporal, err := fleet.Dial(ctx, address, display)
	return temporal, bucket, err
}

// haltFleet needs no store, since live runs go on while that is down.
func haltFleet(ctx context.Context, address, name string, display *campaignDisplay) error {
	temporal, err := fleet.Dial(ctx, address, display)
	if err != nil {
		return err
	}
	defer temporal.Close()
	order, _ := newOrder("") // only a reason can be wrong
	if err = fleet.Halt(ctx, temporal, name, order.Operator); err == nil {
		display.Note("the campaign " + name + " has the order to halt")
	}
	return err
}

func (a *app) campaignOnFleet(ctx context.Context, file *campaign.File, flags *campaignFlags) error {
	display := newCampaignDisplay(a.stderr)
	defer display.close()
	if flags.halt {
		if err := haltFleet(ctx, flags.temporal, file.Name, display); err != nil {
			return err
		}
	}
	temporal, bucket, err := a.joinFleet(ctx, flags.temporal, display)
	if err != nil {
		return err
	}
	defer temporal.Close()
	conductor := &fleet.Conductor{Temporal: temporal, Bucket: bucket, Home: a.home, File: file, Opening: flags.Opening, Display: display, Lease: flags.lease, OnlyFollow: flags.halt}
	if err := prepareOutput(flags.output); err != nil {
		return err
	}
	state, halt, err := conductor.Run(ctx)
	if display.close(); err != nil {
		return err
	}
	return a.reportCampaign(file, state, halt, flags.output)
}

func isBadCampaignInput(err error) bool {
	_, mistake := errors.AsType[fleet.Mistake](err)
	return mistake || errors.Is(err, campaign.ErrBusy) || errors.Is(err, fleet.ErrNotRunning)
}

func (a *app) workerCommand() *cobra.Command {
	var address, memory string
	w := &fleet.Worker{Runner: campaign.InVM}
	c := &cobra.Command{
		Use:   "worker --temporal ADDRESS",
		Short: "Make campaigns' runs for a fleet",
		Long: "Make the runs that `amberlab campaign --temporal` asks for, and send their evidence to the store.\n" +
			"Ctrl-C interrupts its runs, which other workers take up. `amberlab freeze --all` freezes them, and\n" +
			"it then exits 3. Temporal's own variables, such as TEMPORAL_NAMESPACE, give the namespace and TLS.",
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if address = cmp.Or(address, os.Getenv("TEMPORAL_ADDRESS")); address == "" {
				return badInputf("no Temporal server is named (give --temporal HOST:PORT)")
			}
			if w.Memory = fleet.DefaultMemory(); memory != "" {
				size, err := humanize.ParseBytes(memory)
				if err != nil || size < 256<<20 || size > math.MaxInt64 {
					return badInputf("--memory %q is no room for a run (write it as in 64GiB)", memory)
				}
				w.Memory = int64(size)
			}
			if c.Flags().Changed("slots") && w.Slots < 1 {
				return badInputf("--slots %d would run nothing (give 1 or more)", w.Slots)
			}
			w.Slots = cmp.Or(w.Slots, fleet.DefaultSlots(w.Memory))
			return a.work(c.Context(), w, address)
		},
	}
	addVMMFlag(c, &w.VMM)
	host, _ := os.Hostname() // --name makes up for it
	c.Flags().StringVar(&address, "temporal", "", "the Temporal server's `ADDRESS` (default: $TEMPORAL_ADDRESS)")
	c.Flags().StringVar(&w.Host, "name", host, "what results call this worker")
	c.Flags().IntVar(&w.Slots, "slots", 0, "make at most `N` runs at once (default: one for each CPU, as memory allows)")
	c.Flags().StringVar(&memory, "memory", "", "the `SIZE` of memory that its runs may have in all (default: nine tenths of the host's)")
	return c
}

func (a *app) work(ctx context.Context, w *fleet.Worker, address string) (err error) {
	surviveClosedPipes()
	if err := a.prepare(ctx, "a worker"); err != nil {
		return err
	}
	// A worker that could start nothing would only hand runs back.
	if _, err := image.Find(a.home); err != nil {
		return fmt.Errorf("start a worker: %w (run `amberlab setup`)", err)
	}
	if err := run.CheckVMM(a.home, w.VMM); err != nil {
		return err
	}
	if _, err := drivers.Open(a.home, w.VMM); err != nil {
		return err
	}
	display := newCampaignDisplay(a.stderr)
	defer display.close()
	if w.Temporal, w.Bucket, err = a.joinFleet(ctx, address, display); err != nil {
		return err
	}
	defer w.Temporal.Close()
	w.Home, w.VMM, w.Log, w.Progress, w.Began = a.home, drivers.Choose(w.VMM), display.Note, display, a.startIndexer
	if settings, _ := a.indexSettings(); settings.DSN == "" { // startIndexer tells of errors
		display.Note("warning: events stay on this host, since no ClickHouse server is set (see `amberlab clickhouse set`)")
	}
	display.Note(fmt.Sprintf("worker %s takes %s at once on %s, in %s", w.Host, english.Plural(w.Slots, "run", ""), w.VMM, humanize.IBytes(uint64(w.Memory))))
	defer a.keepShipping()()
	if err = w.Run(ctx); errors.Is(err, fleet.ErrHeld) {
		display.Note("stopped, since " + err.Error())
		return exitCode(3)
	}
	return err
}
