package fleet_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/fleet"
	"amberlab/lab/campaign/fleet/fleettest"
	"amberlab/lab/campaign/results"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/replay/evidence"
)

var manyRuns = flag.Int("runs", 0, "test the history of campaigns of this many runs")

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// trial is a campaign on real servers, whose runs are stand-ins.
type trial struct {
	*testing.T
	*fleettest.Servers
	file  *campaign.File
	lease time.Duration
	home  home.Home
	tries atomic.Int64
	notes sync.Map
}

func (*trial) Begin(campaign.Record, campaign.Progress) {}
func (*trial) Progress(campaign.Progress)               {}
func (*trial) Ended(campaign.Job, campaign.Attempt)     {}
func (t *trial) Note(text string)                       { t.notes.Store(text, true) }

func (t *trial) noted(part string) (found bool) {
	for text := range t.notes.Range {
		found = found || strings.Contains(text.(string), part)
	}
	return found
}

const private = "words-for-no-history"

func (t *trial) load(text, scenario string) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"c.yaml":          fmt.Sprintf("name: %s\nscenarios: s.yaml\nlabels: {note: %s}\n%s", strings.ReplaceAll(t.Name(), "/", "."), private, text),
		"s.yaml":          fmt.Sprintf("name: s\ntask: %s\nagent: {script: [ls]}\nscore: {run: ls, files: hidden}\n%s", private, scenario),
		"hidden/data.txt": private,
	} {
		labtest.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		labtest.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	var err error
	t.file, err = campaign.Load(filepath.Join(dir, "c.yaml"))
	labtest.Check(t, err)
	t.file.VMM = t.Name() // which gives it a queue of its own
}

// standIn changes a, and calls tell whenever a real run's watcher would see it.
type standIn func(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error

func ends(status campaign.Status) standIn {
	return func(_ context.Context, _ campaign.Try, a *campaign.Attempt, _ func()) error {
		a.Status = status
		return nil
	}
}

// waits is a run that goes on until it is frozen or interrupted.
func waits(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
	tell()
	select {
	case <-try.Freeze.Done():
		a.Status, a.Order = campaign.Halted, &evidence.Order{Operator: campaign.LabelName, Reason: context.Cause(try.Freeze).Error()}
	case <-ctx.Done():
		a.Status = campaign.Interrupted
	}
	return nil
}

// work starts a worker, with defaults for what w leaves out. stop returns its error.
func (t *trial) work(w *fleet.Worker, stand standIn) (stop func() error) {
	if w.Temporal == nil {
		w.Temporal = t.Temporal
	}
	w.Bucket, w.Home, w.Log = cmp.Or(w.Bucket, t.Bucket), cmp.Or(w.Home, home.Home(t.TempDir())), func(string) {}
	w.Host, w.VMM, w.Slots, w.Memory = cmp.Or(w.Host, rand.Text()), cmp.Or(w.VMM, t.Name()), cmp.Or(w.Slots, 2), cmp.Or(w.Memory, 1<<50)
	labtest.Check(t, w.Home.Create())
	w.Runner = func(ctx context.Context, try campaign.Try) (campaign.Attempt, error) {
		t.tries.Add(1)
		a := campaign.Attempt{Format: campaign.Format, Key: try.Job.Key(), Sitting: try.Record.Sitting, Run: rand.Text(), Status: campaign.Running, Message: private}
		err := stand(ctx, try, &a, func() {
			told := a
			told.Outcome = evidence.OutcomeRunning
			try.Watch(told)
		})
		return a, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- w.Run(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}

func (t *trial) conductor(how campaign.Opening) *fleet.Conductor {
	return &fleet.Conductor{Temporal: t.Temporal, Bucket: t.Bucket, Home: cmp.Or(t.home, home.Home(t.TempDir())), File: t.file, Opening: how, Display: t, Lease: t.lease}
}

// begin starts the campaign. Its result waits for the end, and checks its cause.
func (t *trial) begin(ctx context.Context, c *fleet.Conductor) func(campaign.Cause) *results.Summary {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute+time.Duration(*manyRuns)*time.Second/5)
	var state *campaign.State
	var halt *campaign.Halt
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		var err error
		state, halt, err = c.Run(ctx)
		ended <- err
	}()
	return func(cause campaign.Cause) *results.Summary {
		t.Helper()
		labtest.Check(t, <-ended)
		s := results.Summarize(t.file, state, halt)
		if cmp.Or(halt, &campaign.Halt{}).Cause != cause {
			t.Fatalf("it ended with %+v, want %q: %+v", halt, cause, s.Total)
		}
		return s
	}
}

func (t *trial) start() func(campaign.Cause) *results.Summary {
	return t.begin(t.Context(), t.conductor(campaign.Opening{}))
}

func (t *trial) awaitTries(n int64) {
	labtest.Await(t, fmt.Sprint(n, " tries"), func() bool { return t.tries.Load() >= n })
}

func (t *trial) expect(got string, want ...any) {
	t.Helper()
	if text := strings.TrimSpace(fmt.Sprintln(want...)); text != got {
		t.Errorf("got %s, want %s", text, got)
	}
}
