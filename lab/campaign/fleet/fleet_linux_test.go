package fleet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/fleet"
	"amberlab/lab/campaign/fleet/fleettest"
	"amberlab/lab/campaign/store"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func TestFleet(t *testing.T) {
	servers := fleettest.Start(t)
	t.Cleanup(fleet.ShortenLanes(100))
	// They mostly wait for Temporal's timers, so they run together whatever -parallel says.
	var tests sync.WaitGroup
	defer tests.Wait()
	for name, test := range map[string]func(*trial){
		"retries": retries, "stop_rule": stopRule, "stop_counts": stopCounts, "tokens": tokens, "leave_and_halt": leaveAndHalt,
		"room_and_vmm": roomAndVMM, "refusal": refusal, "cut_off": cutOff, "stopped_worker": stoppedWorker,
		"store_down": storeDown, "changed_plan": changedPlan, "own_template": ownTemplate,
		"queued_tokens": queuedTokens, "late_stop": lateStop, "short_lanes": func(t *trial) { manyOf(t, 120, 10, 300) },
		"late_results": lateResults, "operator_and_cut_off": operatorAndCutOff,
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
	// One lane can be cancelled a moment before the other, and so free a slot for one of its runs.
	tries := t.tries.Load()
	t.expect("1 true true", g.Frozen, g.Halted == int(tries)-1, g.Pending > 100)
	t.start()(campaign.ByStopRule)
	t.expect(fmt.Sprint(tries), t.tries.Load())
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
	for range 2 {
		t.work(&fleet.Worker{Slots: 1}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
			t.awaitTries(2)
			// A run learns of the cap when it next reports. Neither gets there alone.
			a.Tokens = 600
			for wait := 100 * time.Millisecond; !try.Spent() && a.Tokens < 875; wait *= 2 {
				a.Tokens += 25
				tell()
				time.Sleep(wait)
			}
			if !try.Spent() {
				t.Error("it was never told that the tokens had run out")
			}
			a.Status = campaign.Interrupted
			return nil
		})
	}
	s := t.start()(campaign.ByTokens)
	t.expect("2 9 true", t.tries.Load(), s.Total.Pending, s.Tokens >= 1200)
}

func queuedTokens(t *trial) {
	t.load("repeats: 9\ntokens: 1000", "")
	t.work(&fleet.Worker{Slots: 1}, func(_ context.Context, _ campaign.Try, a *campaign.Attempt, _ func()) error {
		a.Status, a.Tokens, a.VMM = campaign.Finished, 600, t.Name()
		return nil
	})
	t.expect("1200", t.start()(campaign.ByTokens).Tokens)
	t.file.Tokens, t.file.VMM = 0, "another"
	if _, _, err := t.conductor(campaign.Opening{}).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "--fresh") {
		t.Errorf("going on with another VMM gives %v", err)
	}
}

// A stop rule that only a worker's evidence knows of halts the campaign once that worker is back.
func lateStop(t *trial) {
	t.load("stop: vmm-anomaly", "")
	first := &fleet.Worker{}
	var id atomic.Value
	stop := t.work(first, func(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		id.Store(a.Run)
		labtest.Check(t, os.Mkdir(filepath.Join(try.Home.Runs(), a.Run), 0o755))
		return waits(ctx, try, a, tell)
	})
	end := t.start()
	labtest.Await(t, "the run", func() bool { return id.Load() != nil })
	labtest.Check(t, stop())
	folder := evidence.Folder(filepath.Join(first.Home.Runs(), id.Load().(string)))
	record, err := journal.Create(folder.Path(evidence.JournalFile))
	labtest.Check(t, err)
	finding := event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "vmm-anomaly", Action: event.ActionFreeze}}
	labtest.Check(t, errors.Join(record.Append(&finding), record.Close()))
	labtest.Check(t, folder.Recover(first.Home.Key))
	t.work(&fleet.Worker{Home: first.Home}, waits)
	end(campaign.ByStopRule)
}

// A worker stops while the store is down, which still has its runs as running. Some are
// retried and the others fail again, and then it is back with their evidence.
func lateResults(t *trial) {
	ended := func(outcome event.Outcome, before ...event.Event) []event.Event {
		return append(before, event.Event{Kind: event.KindRunEnd, Run: &event.Run{Outcome: outcome}})
	}
	ordered := func(operator, reason string) []event.Event {
		return ended(event.OutcomeFrozen, event.Event{Kind: event.KindFreeze, Operator: operator, Detail: reason})
	}
	tripped := ended(event.OutcomeFrozen, event.Event{Kind: event.KindFinding, Finding: &event.Finding{Rule: "canary-read", Action: event.ActionFreeze}})
	cases := []struct {
		name   string
		events []event.Event
		retry  campaign.Status
		want   string
	}{
		{"a rule's freeze displaces its retry", tripped, campaign.Finished, "frozen late"},
		{"so does an operator's", ordered("ann", "a drill"), campaign.Finished, "halted late"},
		{"a stop rule's does not", ordered(campaign.LabelName, "its campaign was halted"), campaign.Finished, "finished retry"},
		{"but stands alone", ordered(campaign.LabelName, "its campaign was halted"), campaign.Failed, "halted late"},
		{"a finished run gives way to its retry", ended(event.OutcomeCompleted), campaign.Finished, "finished retry"},
		{"and stands alone", ended(event.OutcomeCompleted), campaign.Failed, "finished late"},
		{"a lost lease is never a result", ordered(campaign.LabelName, "its worker had no answer from Temporal for 15s"), campaign.Failed, "error retry"},
	}
	t.lease = time.Minute
	t.load(fmt.Sprintf("repeats: %d\nretries: 1", len(cases)), "")
	bucket, down := t.unsteadyBucket()
	first := &fleet.Worker{Host: "late", Bucket: bucket, Slots: len(cases)}
	stop := t.work(first, func(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		tell()
		<-ctx.Done()
		folder := evidence.Folder(filepath.Join(try.Home.Runs(), a.Run))
		labtest.Check(t, os.Mkdir(string(folder), 0o755))
		record, err := journal.Create(folder.Path(evidence.JournalFile))
		labtest.Check(t, err)
		labels := map[string]string{campaign.LabelKey: a.Key, campaign.LabelSitting: fmt.Sprint(a.Sitting)}
		for _, e := range append([]event.Event{{Kind: event.KindRunStart, Run: &event.Run{ID: a.Run, Labels: labels}}}, cases[try.Job.Repeat-1].events...) {
			e.Source = event.SourceLab
			labtest.Check(t, record.Append(&e))
		}
		labtest.Check(t, record.Close())
		labtest.Check(t, folder.Recover(try.Home.Key))
		return nil
	})
	end := t.start()
	labtest.Await(t, "the attempts", func() bool {
		objects, _ := t.Bucket.List(t.Context(), "campaigns/"+t.file.Name+"/")
		return len(objects) == 2+len(cases) // with the record and the plan
	})
	down.Store(true)
	labtest.Check(t, stop())
	t.work(&fleet.Worker{Host: "retry"}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, _ func()) error {
		a.Status = cases[try.Job.Repeat-1].retry
		return nil
	})
	end("")
	t.work(&fleet.Worker{Host: first.Host, Home: first.Home}, waits)
	labtest.Await(t, "an empty outbox", func() bool {
		letters, _ := filepath.Glob(filepath.Join(campaign.Dir(first.Home), ".outbox", "*.json"))
		return len(letters) == 0
	})
	for i, run := range t.start()("").Runs {
		if got := fmt.Sprint(run.Status, " ", run.Host); got != cases[i].want {
			t.Errorf("%s: got %s, want %s", cases[i].name, got, cases[i].want)
		}
	}
}

// The lease lapses while a machine that an operator froze is being saved.
func operatorAndCutOff(t *trial) {
	t.load("", "")
	t.lease = 5 * time.Second
	far, wire := t.farClient()
	t.work(&fleet.Worker{Host: "far", Temporal: far}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		a.Status, a.Order = campaign.Halted, &evidence.Order{Operator: "ann", Reason: "a drill"}
		tell()
		<-try.Freeze.Done()
		return nil
	})
	end := t.start()
	t.awaitTries(1)
	wire.Dead.Store(true)
	defer wire.Dead.Store(false)
	t.work(&fleet.Worker{Host: "near"}, ends(campaign.Finished))
	s := end("")
	t.expect("halted far 0 1", s.Runs[0].Status, s.Runs[0].Host, s.Total.LabErrors, t.tries.Load())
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
	c.OnlyFollow = true
	labtest.Check(t, fleet.Halt(t.Context(), t.Temporal, t.file.Name, "ann"))
	g := t.begin(t.Context(), c)(campaign.ByOperator).Total
	t.expect("2 3", g.Halted, g.Pending)
	if err := fleet.Halt(t.Context(), t.Temporal, t.file.Name, "ann"); !errors.Is(err, fleet.ErrNotRunning) {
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
	t.load("repeats: 5\nconcurrency: 1", "template: missing")
	t.work(&fleet.Worker{Host: "keyless"}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, _ func()) error {
		a.Run, a.Status = "", campaign.Failed
		if t.tries.Load() == 1 {
			return errors.New("the disk is full of " + private)
		}
		_, err := run.WithImages(try.Home, try.Job.Scenario)
		return err
	})
	s := t.start()(campaign.ByLab)
	t.expect("keyless cannot make a run: "+private+" 5 0 2", s.Halt.Reason, s.Total.Pending, s.Total.LabErrors, t.tries.Load())
}

// A run that had tripped before its worker was cut off is not made again, though it never ended.
func cutOff(t *trial) {
	t.load("repeats: 2", "")
	t.lease = 5 * time.Second
	far, wire := t.farClient()
	var frozen atomic.Bool
	t.work(&fleet.Worker{Host: "far", Temporal: far}, func(ctx context.Context, try campaign.Try, a *campaign.Attempt, tell func()) error {
		if try.Job.Repeat == 1 {
			defer frozen.Store(true)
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
	t.work(&fleet.Worker{Host: "near"}, func(_ context.Context, _ campaign.Try, a *campaign.Attempt, _ func()) error {
		if a.Status = campaign.Finished; !frozen.Load() {
			t.Error("the retry began while the first attempt was still running")
		}
		return nil
	})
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

// farClient reaches Temporal over a wire that can be cut.
func (t *trial) farClient() (client.Client, *fleettest.Wire) {
	wire := fleettest.NewWire(t, t.Address)
	far, err := fleet.Dial(t.Context(), wire.Address, io.Discard)
	labtest.Check(t, err)
	t.Cleanup(far.Close)
	return far, wire
}

// unsteadyBucket is the trial's, and refuses everything while down is set.
func (t *trial) unsteadyBucket() (bucket *store.Bucket, down *atomic.Bool) {
	down = new(atomic.Bool)
	target, err := url.Parse(t.Bucket.URL)
	labtest.Check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !down.Load() {
			proxy.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusForbidden) // which the client does not retry by itself
	}))
	t.Cleanup(front.Close)
	bucket, err = store.Config{URL: front.URL + target.Path, AccessKey: fleettest.AccessKey, SecretKey: fleettest.SecretKey}.Open()
	labtest.Check(t, err)
	return bucket, down
}

// Nothing but the store is down, first before a run and then at its end.
func storeDown(t *trial) {
	t.load("retries: 0", "")
	bucket, down := t.unsteadyBucket()
	down.Store(true)
	t.work(&fleet.Worker{Bucket: bucket}, func(_ context.Context, _ campaign.Try, a *campaign.Attempt, _ func()) error {
		a.Status = campaign.Finished
		down.Store(true)
		time.AfterFunc(time.Second, func() { down.Store(false) })
		return nil
	})
	end := t.start()
	labtest.Await(t, "the reason", func() bool { return t.noted("cannot read the plan from its store") })
	t.expect("0", t.tries.Load())
	down.Store(false)
	g := end("").Total
	t.expect("1 0 1", g.Finished, g.LabErrors, t.tries.Load())
}

func changedPlan(t *trial) {
	t.load("", "")
	t.work(&fleet.Worker{Memory: 1}, waits)
	end := t.start()
	labtest.Await(t, "the plan", func() bool { return t.noted("handed back") })
	keys, err := t.Bucket.List(t.Context(), "campaigns/"+t.file.Name+"/")
	labtest.Check(t, err)
	for key := range keys {
		if data, _ := t.Bucket.Read(t.Context(), key, 1<<20); strings.Contains(key, "/plans/") {
			labtest.Check(t, t.Bucket.Write(t.Context(), key, bytes.Replace(data, []byte(`"retries":2`), []byte(`"retries":3`), 1)))
		}
	}
	t.work(&fleet.Worker{}, ends(campaign.Finished))
	end(campaign.ByLab)
	t.expect("0", t.tries.Load())
}

func ownTemplate(t *trial) {
	t.load("repeats: 2", "template: app")
	build := func(content string) home.Home {
		h, c := labtest.Home(t), &image.Custom{Files: "the same", Description: image.Description{Name: "app", Config: image.Config{Workdir: "/" + content}}}
		draft, err := c.Draft(h, labtest.Dir(t), func(path string) error { return os.WriteFile(path, []byte(content), 0o644) })
		labtest.Check(t, err)
		labtest.Check(t, draft.Save(t.Context(), h, func([]*image.Custom) error { return nil }))
		return h
	}
	holds := func(h home.Home, name, want string) {
		i, err := image.FindNamed(h, name)
		if err != nil {
			t.Error(err)
		} else if disk, _ := os.ReadFile(i.RootDisk()); string(disk) != want || i.Config().Workdir != "/"+want {
			t.Errorf("%s holds %q, want %q", name, disk, want)
		}
	}
	t.home = build("sent")
	t.work(&fleet.Worker{Home: build("own")}, func(_ context.Context, try campaign.Try, a *campaign.Attempt, _ func()) error {
		holds(try.Home, try.Job.Scenario.AllMachines()[0].Template, "sent")
		holds(try.Home, "app", "own")
		a.Status = campaign.Finished
		return nil
	})
	t.expect("2", t.start()("").Total.Finished)
}

// manyOf holds each history of a campaign to a number of events.
func manyOf(t *trial, runs, width, most int) {
	t.lease = time.Minute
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
	var events, size, all, completed int
	for _, h := range histories {
		events, size, all = max(events, len(h.Events)), max(size, h.Size()), all+len(h.Events)
		for _, e := range h.Events {
			if e.GetEventType() == enums.EVENT_TYPE_ACTIVITY_TASK_COMPLETED {
				completed++
			}
		}
	}
	t.Logf("%d runs in %s: %d histories with %d events in all, and at most %d events and %d KiB in one", runs, took.Round(time.Second), len(histories), all, events, size>>10)
	if events > most || size > 10<<20 || completed != runs {
		t.Errorf("too much, or not all %d runs were seen but %d", runs, completed)
	}
}

func TestHistoryStaysWithinTemporalsLimits(t *testing.T) {
	if *manyRuns == 0 {
		t.Skip("takes minutes, so it needs -runs (run `make test-fleet`)")
	}
	servers := fleettest.Start(t)
	for _, width := range []int{50, *manyRuns} {
		// Temporal warns at this many events, and ends a workflow at five times as many.
		t.Run(fmt.Sprint(width), func(t *testing.T) { manyOf(&trial{T: t, Servers: servers}, *manyRuns, width, 10_240) })
	}
}
