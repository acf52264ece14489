package run_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// request asks for a sandbox's run, parsed afresh, that makes one call.
func request(t *testing.T, h home.Home, source, script string, out io.Writer) run.Options {
	scenario, err := scenarios.ParseDriven("warm.yaml", []byte("name: warm\n"+source), "")
	labtest.Check(t, err)
	return run.Options{Home: h, Scenario: scenario, VMM: labtest.VMM(), Progress: io.Discard, Driver: func(ctx context.Context, r *run.Remote) error {
		if err := r.Wake(); err != nil {
			return err
		}
		step, err := r.Begin(run.Call{Operator: "ann", Command: script})
		if err != nil {
			return err
		}
		command := step.Command
		command.Args, command.Stdout = []string{"bash", "-c", script}, out
		result, err := step.Envd.Exec(ctx, command)
		return errors.Join(err, step.Close(&result))
	}}
}

func TestWarmPool(t *testing.T) {
	const script = "cat /etc/machine-id; test -e /tmp/mark && echo used; touch /tmp/mark"
	h := labtest.Home(t)
	pool := run.NewPool(slog.New(slog.NewTextHandler(t.Output(), nil)))
	t.Cleanup(func() { labtest.Check(t, pool.Close()) })
	// spare waits for the one spare, and returns the id that its run will have.
	spare := func() string {
		var jobs []string
		labtest.Await(t, "a spare", func() bool {
			ready := pool.Ready("base")
			jobs, _ = h.Jobs()
			return ready == 1 && len(jobs) == 1
		})
		return jobs[0]
	}
	serve := func(ctx context.Context, o run.Options, want event.Outcome) *evidence.Result {
		t.Helper()
		result, err := pool.Run(ctx, o)
		labtest.Check(t, err)
		if result.Outcome != want {
			t.Fatalf("the run was %s: %s", result.Outcome, result.Reason)
		}
		return result
	}

	pool.Warm(request(t, h, "", "", nil), 1)
	id := spare()
	live, _ := run.Live(h)
	if runs, _ := evidence.List(h.Runs()); len(live)+len(runs) > 0 {
		t.Errorf("a spare shows as a run: %v %v", live, runs)
	}

	// A claim makes it the request's own, from its first event.
	var first, second bytes.Buffer
	var kinds []event.Kind
	o := request(t, h, "", script, &first)
	o.Owner, o.Labels, o.Watch = "ann", map[string]string{"try": "1"}, func(e event.Event) {
		if kinds = append(kinds, e.Kind); e.Kind == event.KindStepStart {
			live, _ = run.Live(h)
		} else if e.Kind == event.KindRunEnd {
			if sent, err := run.Freeze(h, id, run.Order{Reason: "late"}); err != nil || sent.Close() != nil {
				t.Errorf("send an order: %v", err)
			}
		}
	}
	var order run.Order
	o.Ordered = func(given run.Order) { order = given }
	if serve(t.Context(), o, event.OutcomeCompleted); order.Reason != "late" {
		t.Error("the request was not told of an order at the run's end")
	}
	folder := evidence.Folder(filepath.Join(h.Runs(), id))
	stored, err := folder.Result()
	labtest.Check(t, err)
	if stored.Owner != "ann" || stored.Labels["try"] != "1" || stored.Evidence != string(folder) || !slices.Equal(live, []string{id}) {
		t.Errorf("got %+v, with %v live", stored, live)
	}
	if proved := slices.Index(kinds, event.KindPreflight); kinds[0] != event.KindRunStart || proved < 0 || slices.Index(kinds, event.KindExec) < proved {
		t.Errorf("its events were %v", kinds)
	}
	labtest.Check(t, folder.Verify())

	// The next gets another machine, and can be interrupted.
	id = spare()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	o = request(t, h, "", script, &second)
	o.Watch = func(e event.Event) {
		if e.Kind == event.KindStepEnd {
			interrupt()
		}
	}
	call := o.Driver
	o.Driver = func(ctx context.Context, r *run.Remote) error {
		defer func() { <-ctx.Done() }()
		return call(ctx, r)
	}
	if got := serve(ctx, o, event.OutcomeIncomplete).ID; got != id || second.Len() == 0 || second.String() == first.String() || strings.Contains(second.String(), "used") {
		t.Errorf("run %s, for the spare %s, printed %q after %q", got, id, &second, &first)
	}

	// Another scenario gets no spare of the first's, and the pool then follows it.
	id = spare()
	if got := serve(t.Context(), request(t, h, planted, "test -s ~/.aws/credentials", nil), event.OutcomeCompleted); got.ID == id {
		t.Error("a spare served another scenario")
	}
	id = spare()
	if got := serve(t.Context(), request(t, h, planted, "cat ~/.aws/credentials", nil), event.OutcomeFrozen); got.ID != id || got.Freezer().Rule != "canary-read" {
		t.Errorf("run %s, for the spare %s, was frozen by %s", got.ID, id, got.Freezer().Rule)
	}
	folder = evidence.Folder(filepath.Join(h.Runs(), id))
	labtest.Check(t, folder.Verify())

	// One that dies unclaimed leaves its evidence, and the next request has another started.
	id = spare()
	cgroups, err := os.ReadFile(filepath.Join(h.WorkOf(id).Machine(), "cgroups"))
	labtest.Check(t, err)
	members, err := os.ReadFile(filepath.Join(strings.Fields(string(cgroups))[0], "cgroup.procs"))
	labtest.Check(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(members)))
	labtest.Check(t, err)
	labtest.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	labtest.Await(t, "the spare's end", func() bool { jobs, _ := h.Jobs(); return len(jobs) == 0 })
	stored, err = evidence.Folder(filepath.Join(h.Runs(), id)).Result()
	labtest.Check(t, err)
	if f := stored.Freezer(); f == nil || f.Rule != "sensor-silent" || stored.Labels["warm"] != "unclaimed" {
		t.Errorf("the dead spare left %+v", stored)
	}
	serve(t.Context(), request(t, h, "", ":", nil), event.OutcomeCompleted)

	// One that is sound and never claimed leaves nothing.
	spare()
	labtest.Check(t, pool.Close())
	jobs, _ := h.Jobs()
	if runs, _ := os.ReadDir(h.Runs()); len(jobs) > 0 || len(runs) != 6 {
		t.Errorf("five requests and a dead spare left the runs %v, and the work folders %v", runs, jobs)
	}
}
