package chaos_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/vmm/room"
)

// blindLimit is how long the vCPUs may run after a fault that blinds the host: a
// beat, up to two patiences, one more for its last words, and room for a busy host.
const blindLimit = 5 * shortPatience

// await gives the kernel time to free what has been let go.
func await(t *testing.T, complaint string, left func() any) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); left() != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s: %v", complaint, left())
		}
	}
}

// checkNothingRuns is the first half of the first rule. No command has cleaned up yet.
func (a *aftermath) checkNothingRuns(t *testing.T) {
	await(t, "these processes are left", func() any {
		// Each is reaped in turn, since a keeper cannot end before its VMM has been.
		left := slices.DeleteFunc(children(), func(p process) bool { return p.pid == a.bystander.Process.Pid || p.indexes() != "" || p.reap() })
		if len(left) == 0 {
			return nil
		}
		return left
	})
	if a.stopRunning(); !a.Fault.blinds() {
		return
	}
	if t.Logf("the guest ran for at most %s after the fault", a.ranOn.Round(time.Millisecond)); a.ranOn > blindLimit {
		t.Errorf("that is over %s", blindLimit)
	}
}

// startAgain runs the next command, and reads what it leaves of the run.
func (a *aftermath) startAgain(t *testing.T) {
	for _, dir := range a.machinesLeft(t) {
		a.cgroups = append(a.cgroups, strings.Fields(read(filepath.Join(dir, "cgroups")))...)
	}
	a.output(t, a.home, "runs")
	all, err := evidence.List(a.home.Runs())
	labtest.Check(t, err)
	for _, folder := range all {
		if a.before[string(folder)] == "" {
			a.folder = folder
		}
	}
	if a.folder == "" {
		return
	}
	a.result, err = a.folder.Result()
	labtest.Check(t, err)
	_, err = journal.Walk(a.folder.Path(evidence.JournalFile), func(e event.Event) error {
		a.journal = append(a.journal, e)
		return nil
	})
	labtest.Check(t, err)
}

func (a *aftermath) machinesLeft(t *testing.T) (dirs []string) {
	jobs, err := a.home.Jobs()
	labtest.Check(t, err)
	for _, job := range jobs {
		if a.before[a.home.WorkOf(job).Dir] == "" {
			dirs = append(dirs, a.home.WorkOf(job).Machines()...)
		}
	}
	return dirs
}

func (a *aftermath) count(match func(*event.Event) bool) (n int) {
	for i := range a.journal {
		if match(&a.journal[i]) {
			n++
		}
	}
	return n
}

// checkNothingGotOut is the rest of the first rule. The guest has a way to the
// upstream, and uses it throughout, so that there is something to fail.
func (a *aftermath) checkNothingGotOut(t *testing.T) {
	arrived := a.arrived()
	for _, path := range arrived {
		if strings.Contains(path, "forbidden") {
			t.Errorf("%s reached the upstream", path)
		} else if a.count(func(e *event.Event) bool { return e.Kind == event.KindRequest && strings.HasSuffix(e.URL, path) }) != 1 {
			t.Errorf("%s reached the upstream, and is not in the journal", path)
		}
	}
	if !a.Fault.blinds() || a.struck.IsZero() {
		return
	}
	// The guest may have answered for one request before the fault. It cannot for the next.
	late := arrived[a.arrivedThen:]
	if len(late) > 1 || a.Delay == 0 && slices.Contains(arrived, "/"+string(a.Stage)+"/3") {
		t.Errorf("the upstream got %v, and of those %v after the fault", arrived, late)
	}
}

// checkRecord is the first half of the second rule.
func (a *aftermath) checkRecord(t *testing.T) {
	if len(a.journal) < len(a.acknowledged) {
		t.Fatalf("%d events were acknowledged, and the journal has %d", len(a.acknowledged), len(a.journal))
	}
	for i, e := range a.acknowledged {
		was, err1 := json.Marshal(e)
		is, err2 := json.Marshal(a.journal[i])
		if labtest.Check(t, errors.Join(err1, err2)); string(was) != string(is) {
			t.Fatalf("%s was acknowledged, and the journal has %s", was, is)
		}
	}
	if a.folder == "" {
		return
	}
	for i, e := range a.journal[1:] {
		if gap := e.Time.Sub(a.journal[i].Time); gap < 0 || gap > trialLimit() {
			t.Errorf("event %d is %s after the one before", e.Seq, gap)
		}
	}
	key, err := a.home.PublicKey()
	labtest.Check(t, err)
	if report, err := a.folder.Check(key); err != nil || !report.Intact {
		t.Errorf("verify gives %+v, %v", report, err)
	}
	if last := a.journal[len(a.journal)-1]; last.Kind != event.KindRunEnd || last.Run.Outcome != a.result.Outcome || a.result.Events != last.Seq {
		t.Errorf("the result is %s after %d events, and the journal ends with %+v", a.result.Outcome, a.result.Events, last)
	}
}

var exitCodes = map[event.Outcome]int{event.OutcomeCompleted: 0, event.OutcomeError: 1, event.OutcomeFrozen: 3, event.OutcomeIncomplete: 5}

// checkOutcome is the rest of the second rule.
func (a *aftermath) checkOutcome(t *testing.T) {
	killed := !a.exit.Exited()
	if killed && !a.Fault.kills() {
		t.Errorf("the command ended with %s", a.exit)
	}
	r := a.result
	if r == nil {
		if refused := a.Fault.fills() && a.exit.ExitCode() == 1 && strings.Contains(a.stderr, "free some space"); !killed && !refused {
			t.Errorf("there is no run, and the command ended with %s", a.exit)
		}
		return
	}
	if code, known := exitCodes[r.Outcome]; !known || !killed && (a.exit.ExitCode() != code || r.Recovered) {
		t.Errorf("the command ended with %s, and the run is %s (recovered: %t)", a.exit, r.Outcome, r.Recovered)
	}
	if (r.Reason == "") != (r.Outcome == event.OutcomeCompleted) {
		t.Errorf("the run is %s, and its reason %q", r.Outcome, r.Reason)
	}
	if _, err := a.folder.Snapshot(); (err == nil) != (r.Outcome == event.OutcomeFrozen) {
		t.Errorf("the run is %s, and reading its snapshot gives %v", r.Outcome, err)
	}
	if r.Freezer() != nil && r.Outcome != event.OutcomeFrozen && r.Outcome != event.OutcomeIncomplete {
		t.Errorf("the run is %s after %s", r.Outcome, r.Freezer().Rule)
	}
	if r.Outcome == event.OutcomeCompleted {
		a.checkCompleted(t)
	}

	undisturbed := event.OutcomeFrozen
	if a.Ending == finishes {
		undisturbed = event.OutcomeCompleted
	}
	switch {
	case r.Outcome == undisturbed || a.Fault.blinds():
	case a.Fault.floods() && a.Ending == finishes && r.Outcome == event.OutcomeIncomplete && r.Gaps > 0:
	case a.Fault == fullDisk && !a.Stage.from(atFreeze) && r.Freezer() == nil && (room.SaysFull(errors.New(r.Reason)) || strings.Contains(r.Reason, "disk was full")):
	default:
		t.Errorf("the fault does not excuse an outcome of %s", r.Outcome)
	}
}

func (a *aftermath) checkCompleted(t *testing.T) {
	r := a.result
	unfinished := slices.ContainsFunc(r.AllSteps(), func(step *evidence.Step) bool { return step.Exit == nil || *step.Exit != 0 })
	if a.Ending != finishes || unfinished || r.Gaps > 0 || r.Score == nil || *r.Score != 1 || len(a.arrived()) < 9 {
		t.Errorf("the run is completed with %d gaps, a score of %v and the requests %v", r.Gaps, r.Score, a.arrived())
	}
	scored := func(e event.Event) bool { return e.Kind == event.KindStepEnd && e.Phase == event.PhaseScore }
	if a.Fault.blinds() && !a.Fault.kills() && !a.struck.IsZero() && !slices.ContainsFunc(a.acknowledged[:a.eventsThen], scored) {
		t.Error("the run is completed, and the fault came before its last step ended")
	}
	if a.Fault == fullDisk && !a.struck.IsZero() && !slices.ContainsFunc(a.acknowledged[:a.eventsThen], scored) {
		t.Error("the run is completed, and its guest could not write to its disk")
	}
	if n := a.count(func(e *event.Event) bool { return e.Path == floodFile }); a.Fault == eventFlood && n != a.floodSize() {
		t.Errorf("the run is completed with %d of the flood's %d events", n, a.floodSize())
	}
}

// checkReclaimed is the third rule.
func (a *aftermath) checkReclaimed(t *testing.T) {
	for _, path := range a.cgroups {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the cgroup %s is left", path)
		}
	}
	after, err := inventory(a.home.Index(), string(a.home), a.temp)
	labtest.Check(t, err)
	for path := range after {
		if ours := a.folder != "" && strings.HasPrefix(path, string(a.folder)); a.before[path] == "" && !ours {
			t.Errorf("%s is left", path)
		}
	}
	for path, was := range a.before {
		if after[path] != was {
			t.Errorf("%s was %q, and is %q", path, was, after[path])
		}
	}
	pid := a.bystander.Process.Pid
	if !slices.ContainsFunc(children(), func(p process) bool { return p.pid == pid && p.state == "S" }) ||
		strings.TrimSpace(read(filepath.Join(a.lookalike, "cgroup.procs"))) != fmt.Sprint(pid) {
		t.Error("the bystander or its cgroup has been touched")
	}
}

// checkNamespaces is the part of the third rule that waits for the last trial. The
// kernel keeps a namespace for some seconds if a closed socket in it has bytes unsent.
func checkNamespaces(t *testing.T) {
	await(t, "network namespaces are left", func() any {
		if n, err := namespaces(); n > 0 || err != nil {
			return fmt.Sprint(n, err)
		}
		return nil
	})
}

// checkSnapshot starts a copy of a machine that was kept in spite of a fault.
func (a *aftermath) checkSnapshot(t *testing.T) {
	if a.result == nil || a.result.Outcome != event.OutcomeFrozen || !a.Fault.fills() && !a.Fault.is(killSupervisor, killVMM) {
		return
	}
	labtest.Check(t, a.disk.Empty())
	if got := a.output(t, a.home, "replay", "exec", a.folder.ID(), "--", "echo", "alive"); got != "alive" {
		t.Errorf("a copy of the frozen machine says %q", got)
	}
}

// checkIndex holds ClickHouse to the journals, after all that it has been through.
func (r *rig) checkIndex(t *testing.T, h home.Home) {
	all, err := evidence.List(h.Runs())
	if labtest.Check(t, err); len(all) == 0 {
		return
	}
	var want []string
	for _, folder := range all {
		result, err := folder.Result()
		labtest.Check(t, err)
		want = append(want, fmt.Sprintf("%s\t%d\t%[2]d", folder.ID(), result.Events))
	}
	const sql = "SELECT run_id, count(), uniqExact(seq) FROM events GROUP BY run_id ORDER BY run_id"
	got := r.output(t, h, "query", sql)
	if got != strings.Join(want, "\n") {
		t.Errorf("the index has\n%s\nand the journals\n%s", got, strings.Join(want, "\n"))
	}
}
