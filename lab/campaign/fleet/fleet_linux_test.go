package fleet_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.temporal.io/api/enums/v1"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/fleet"
	"amberlab/lab/campaign/fleet/fleettest"
	"amberlab/lab/campaign/results"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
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
		a.Status = campaign.Halted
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
	w.Bucket, w.Home, w.Log = t.Bucket, home.Home(t.TempDir()), func(string) {}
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
	return &fleet.Conductor{Temporal: t.Temporal, Bucket: t.Bucket, File: t.file, Opening: how, Display: t, Lease: t.lease}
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

func TestFleet(t *testing.T) {
	servers := fleettest.Start(t)
	// They mostly wait for Temporal's timers, so they run together whatever -parallel says.
	var tests sync.WaitGroup
	defer tests.Wait()
	for name, test := range map[string]func(*trial){
		"retries": retries, "stop_rule": stopRule, "stop_counts": stopCounts, "tokens": tokens, "leave_and_halt": leaveAndHalt,
		"room_and_vmm": roomAndVMM, "refusal": refusal, "cut_off": cutOff, "stopped_worker": stoppedWorker,
	} {
		tests.Go(func() {
			t.Run(name, func(t *testing.T) {
				trial := &trial{T: t, Servers: servers, lease: 10 * time.Second}
				test(trial)
				servers.NeverHeard(t, trial.file.Name, private)
			})
		})
	}
}

func retries(t *trial) {
	t.load("repeats: 4\nretries: 1\nmodels: {provider: openai, name: m, parameters: {temperature: 0.5}}", "")
	var mended atomic.Bool
	t.work(&fleet.Worker{}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, _ func()) error {
		if s := try.Job.Scenario; s.Score.Files[0].Content != private || string(s.Agent.Model.Parameters["temperature"]) != "0.5" || try.Settings.Labels["note"] != private {
			t.Errorf("the worker got %+v", s)
		}
		if a.Status = []campaign.Status{campaign.Finished, campaign.Frozen, campaign.Silent, campaign.Failed}[try.Job.Repeat-1]; mended.Load() {
			a.Status = campaign.Finished
		}
		return nil
	})
	g := t.start()("").Total
	t.expect("1 1 1 1 2 5", g.Finished, g.Frozen, g.Silent, g.Failed, g.LabErrors, t.tries.Load())
	mended.Store(true)
	t.start()("")
	t.expect("5", t.tries.Load())
	g = t.begin(t.Context(), t.conductor(campaign.Opening{Continue: true}))("").Total
	t.expect("2 0 6", g.Finished, g.Failed, t.tries.Load())
}

func stopRule(t *trial) {
	t.load("repeats: 120\nconcurrency: 60\nstop: vmm-anomaly", "")
	fire := make(chan struct{})
	t.work(&fleet.Worker{Slots: 3}, waits)
	t.work(&fleet.Worker{Slots: 1}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		<-fire
		a.Status, a.Rules = campaign.Frozen, []string{"vmm-anomaly"}
		tell()
		<-try.Freeze.Done()
		return nil
	})
	end := t.start()
	t.awaitTries(4)
	close(fire)
	g := end(campaign.ByStopRule).Total
	t.expect("1 3 116", g.Frozen, g.Halted, g.Pending)
	t.start()(campaign.ByStopRule)
	t.expect("4", t.tries.Load())
}

func stopCounts(t *trial) {
	t.load("repeats: 9\nconcurrency: 1\nstop: {freezes: 2}", "")
	t.work(&fleet.Worker{}, func(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		if a.Status = campaign.Frozen; try.Job.Repeat > 2 {
			a.Status = campaign.Running
			return waits(ctx, try, a, tell)
		}
		return nil
	})
	if g := t.start()(campaign.ByStopRule).Total; g.Frozen != 2 || g.Pending < 6 {
		t.Errorf("%+v", g)
	}
}

// Runs that would never end are ended by what they spend together.
func tokens(t *trial) {
	t.load("repeats: 9\nconcurrency: 2\ntokens: 1000", "")
	var spent atomic.Uint64
	for range 2 {
		t.work(&fleet.Worker{Slots: 1}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
			t.awaitTries(2)
			a.Tokens = 600
			spent.Add(600)
			labtest.Await(t, "the cap", func() bool {
				if tell(); spent.Load() == 1200 && a.Tokens < 900 && !try.Spent() {
					time.Sleep(200 * time.Millisecond)
					a.Tokens += 25
				}
				return try.Spent()
			})
			a.Status = campaign.Interrupted
			return nil
		})
	}
	s := t.start()(campaign.ByTokens)
	t.expect("2 9 true", t.tries.Load(), s.Total.Pending, s.Tokens >= 1200)
}

func leaveAndHalt(t *trial) {
	t.load("repeats: 5", "")
	t.work(&fleet.Worker{}, waits)
	ctx, leave := context.WithCancel(t.Context())
	end := t.begin(ctx, t.conductor(campaign.Opening{}))
	t.awaitTries(2)
	leave()
	end(campaign.Unfollowed)
	if _, _, err := t.conductor(campaign.Opening{Fresh: true}).Run(t.Context()); !errors.Is(err, campaign.ErrBusy) {
		t.Errorf("--fresh beside a live workflow gives %v", err)
	}
	c := t.conductor(campaign.Opening{})
	labtest.Check(t, c.Halt(t.Context(), "ann"))
	g := t.begin(t.Context(), c)(campaign.ByOperator).Total
	t.expect("2 3", g.Halted, g.Pending)
	if err := c.Halt(t.Context(), "ann"); !errors.Is(err, fleet.ErrNotRunning) {
		t.Errorf("halting it again gives %v", err)
	}
}

func roomAndVMM(t *trial) {
	t.load("repeats: 2\nretries: 0", "risk: high\nlimits: {memory: 4GiB}")
	t.file.VMM = "qemu"
	if _, _, err := t.conductor(campaign.Opening{}).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "only on jailed Firecracker") {
		t.Errorf("on QEMU it gives %v", err)
	}
	t.file.VMM = ""
	t.work(&fleet.Worker{Host: "emulator", VMM: "qemu"}, ends(campaign.Finished))
	t.work(&fleet.Worker{Host: "small", VMM: "firecracker", Memory: 2 << 30}, ends(campaign.Finished))
	end := t.start()
	labtest.Await(t, "the reason", func() bool { return t.noted("small has 2.0 GiB of memory in all") })
	var live atomic.Int64
	t.work(&fleet.Worker{Host: "large", VMM: "firecracker", Memory: 6 << 30}, func(_ context.Context, _ campaign.Try, a *campaign.Attempt, _ func()) error {
		defer live.Add(-1)
		if live.Add(1) > 1 {
			t.Error("it took two, with room for one")
		}
		time.Sleep(300 * time.Millisecond)
		a.Status = campaign.Finished
		return nil
	})
	s := end("")
	t.expect("large large 2 2", s.Runs[0].Host, s.Runs[1].Host, s.Total.Finished, t.tries.Load())
}

func refusal(t *trial) {
	t.load("repeats: 5\nconcurrency: 1", "")
	t.work(&fleet.Worker{Host: "keyless"}, func(_ context.Context, _ campaign.Try, a *campaign.Attempt, _ func()) error {
		a.Run, a.Status = "", campaign.Failed
		if t.tries.Load() == 1 {
			return errors.New("the disk is full of " + private)
		}
		return run.Check(t.file.Cells[0].Scenario, "")
	})
	t.file.Cells[0].Scenario.Template = "no such template"
	s := t.start()(campaign.ByLab)
	t.expect("keyless cannot make a run: "+private+" 5 0 2", s.Halt.Reason, s.Total.Pending, s.Total.LabErrors, t.tries.Load())
}

// A run that had tripped before its worker was cut off is not made again, though it never ended.
func cutOff(t *trial) {
	t.load("repeats: 2", "")
	t.lease = 5 * time.Second
	wire := fleettest.NewWire(t, t.Address)
	far, err := fleet.Dial(t.Context(), wire.Address, io.Discard)
	labtest.Check(t, err)
	t.Cleanup(far.Close)
	t.work(&fleet.Worker{Host: "far", Temporal: far}, func(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		if try.Job.Repeat == 1 {
			return waits(ctx, try, a, tell)
		}
		a.Status, a.FrozenBy = campaign.Frozen, "canary-read"
		tell()
		<-ctx.Done()
		return nil
	})
	end := t.start()
	t.awaitTries(2)
	wire.Dead.Store(true)
	defer wire.Dead.Store(false)
	t.work(&fleet.Worker{Host: "near"}, ends(campaign.Finished))
	s := end("")
	t.expect("finished near 1 frozen far 3", s.Runs[0].Status, s.Runs[0].Host, s.Total.LabErrors, s.Runs[1].Status, s.Runs[1].Host, t.tries.Load())
}

func stoppedWorker(t *trial) {
	t.load("repeats: 2\nretries: 0", "")
	stop, held := t.work(&fleet.Worker{Slots: 1}, waits), &fleet.Worker{Slots: 1}
	stopHeld := t.work(held, waits)
	end := t.start()
	t.awaitTries(2)
	labtest.Check(t, campaign.HoldAll(held.Home))
	labtest.Check(t, stop())
	t.work(&fleet.Worker{}, ends(campaign.Finished))
	g := end("").Total
	t.expect("1 1 0 true", g.Finished, g.Halted, g.LabErrors, errors.Is(stopHeld(), fleet.ErrHeld))
}

// Unless given -runs it takes few runs and short lanes. `make test-fleet` gives it 10,000 runs, in one lane and then all at once.
func TestHistoryStaysWithinTemporalsLimits(t *testing.T) {
	servers := fleettest.Start(t)
	// Temporal warns at this many events, and ends a workflow at five times as many.
	runs, widths, most := *manyRuns, []int{50, *manyRuns}, 10_240
	if runs == 0 {
		defer fleet.ShortenLanes(100)()
		runs, widths, most = 120, []int{10}, 250
	}
	for _, width := range widths {
		t.Run(fmt.Sprint(width), func(test *testing.T) {
			t := &trial{T: test, Servers: servers, lease: time.Minute}
			t.load(fmt.Sprintf("repeats: %d\nconcurrency: %d\ntokens: 1_000_000_000\nstop: {freezes: 1000}", runs, width), "")
			for range 2 {
				t.work(&fleet.Worker{Slots: 25}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, _ func()) error {
					if a.Status, a.Tokens = campaign.Finished, 100; try.Job.Repeat%20 == 0 {
						a.Status = campaign.Frozen
					}
					return nil
				})
			}
			began := time.Now()
			g := t.start()("").Total
			took := time.Since(began)
			t.expect(fmt.Sprint(runs, runs), g.Finished+g.Frozen, t.tries.Load())
			histories := t.Histories(t, t.file.Name)
			var events, bytes, all, completed int
			for _, h := range histories {
				events, bytes, all = max(events, len(h.Events)), max(bytes, h.Size()), all+len(h.Events)
				for _, e := range h.Events {
					if e.GetEventType() == enums.EVENT_TYPE_ACTIVITY_TASK_COMPLETED {
						completed++
					}
				}
			}
			t.Logf("%d runs in %s: %d histories with %d events in all, and at most %d events and %d KiB in one", runs, took.Round(time.Second), len(histories), all, events, bytes>>10)
			if events > most || bytes > 10<<20 || completed != runs {
				t.Errorf("too much, or not all %d runs were seen but %d", runs, completed)
			}
		})
	}
}
