package chaos_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
	"amberlab/vmm/firecracker"
	"amberlab/vmm/jail"
)

// diskSize admits a run with checkpoints. Only what is written takes room on the host.
const diskSize = 24 << 30

// trialLimit ends a command that hangs.
func trialLimit() time.Duration {
	if labtest.VMM() == firecracker.Name {
		return 10 * time.Minute // in an emulated host, a snapshot can take several
	}
	return 90 * time.Second
}

// rig is what trials share: two homes, the upstream, and things that are not theirs.
type rig struct {
	// small is on disk, for the faults that fill it.
	plain, small home.Home
	disk         labtest.Disk
	// temp is the commands' $TMPDIR, and files has their scenario and output.
	temp, files string
	bystander   *exec.Cmd
	// lookalike is a cgroup with a name like a jail's.
	lookalike string

	mu       sync.Mutex
	arrivals []string
}

func newRig(t *testing.T) *rig {
	r := &rig{plain: labtest.Home(t), disk: labtest.NewDisk(t, diskSize), temp: labtest.Dir(t), files: labtest.Dir(t)}
	r.small = r.disk.Home(t, r.plain)
	labtest.Check(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	labtest.NewUpstream(t, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.arrivals = append(r.arrivals, request.URL.Path)
	}))

	for _, h := range []home.Home{r.plain, r.small} {
		_, err := h.Key()
		labtest.Check(t, err)
		t.Cleanup(func() { labtest.Check(t, index.Stop(context.Background(), index.Config{Dir: h.Index()})) })
	}
	r.addBystanders(t)
	return r
}

// addBystanders makes what a careless clean-up would take: in each home a live
// job, whose machine has a cgroup with a process in it.
func (r *rig) addBystanders(t *testing.T) {
	parents, err := jail.FindCgroups()
	labtest.Check(t, err)
	r.lookalike = filepath.Join(parents[0].Path, fmt.Sprint("amberlab-bystander-", os.Getpid()))
	labtest.Check(t, os.Mkdir(r.lookalike, 0o755))
	r.bystander = exec.Command("sleep", "1d")
	r.bystander.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	labtest.Check(t, r.bystander.Start())
	t.Cleanup(func() {
		_, _ = r.bystander.Process.Kill(), r.bystander.Wait()
		labtest.Check(t, os.Remove(r.lookalike))
	})
	labtest.Check(t, os.WriteFile(filepath.Join(r.lookalike, "cgroup.procs"), fmt.Append(nil, r.bystander.Process.Pid), 0))
	for _, h := range []home.Home{r.plain, r.small} {
		job, err := h.NewWork(t.Context(), "bystander")
		labtest.Check(t, err)
		t.Cleanup(func() { labtest.Check(t, job.Abandon()) })
		labtest.Check(t, errors.Join(os.Mkdir(job.Machine(), 0o700), os.WriteFile(filepath.Join(job.Machine(), "cgroups"), []byte(r.lookalike), 0o600)))
	}
}

// command is amberlab, which TestMain makes of this program.
func (r *rig) command(ctx context.Context, h home.Home, args ...string) *exec.Cmd {
	self, _ := os.Executable() // starting it would say what is wrong
	command := exec.CommandContext(ctx, self, args...)
	command.Env = append(os.Environ(), home.Variable+"="+string(h), "TMPDIR="+r.temp)
	return command
}

// output runs a command that must succeed, with no warning.
func (r *rig) output(t *testing.T, h home.Home, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), trialLimit())
	defer cancel()
	var stderr strings.Builder
	command := r.command(ctx, h, args...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil || strings.Contains(stderr.String(), "warning") {
		t.Errorf("amberlab %s: %v: %s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func (r *rig) arrived() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.arrivals)
}

// aftermath is what was seen of one trial.
type aftermath struct {
	trial
	*rig
	home home.Home
	// before is the inventory.
	before       map[string]string
	acknowledged []event.Event
	cgroups      []string
	// struck is zero if the run outran its fault. The counts are as of then.
	struck                  time.Time
	eventsThen, arrivedThen int
	exit                    *os.ProcessState
	stderr                  string

	// ranOn is how long the vCPUs ran after the fault, up to runningSince unless that is zero.
	ranOn        time.Duration
	runningSince time.Time

	// These are what the next command finds. A run may have had no folder yet.
	folder  evidence.Folder
	result  *evidence.Result
	journal []event.Event
}

// play runs the trial's command until it ends.
func (r *rig) play(t *testing.T, tr trial) *aftermath {
	a, o := &aftermath{trial: tr, rig: r, home: r.plain}, orders{Trial: tr, Disk: r.disk}
	if tr.Fault.fills() {
		a.home = r.small
		t.Cleanup(func() { labtest.Check(t, r.disk.Empty()) })
	}
	if tr.Fault == stalledIndex {
		r.output(t, a.home, "query", "SELECT 1")
		all := children()
		i := slices.IndexFunc(all, func(p process) bool { return p.indexes() == a.home })
		if i < 0 {
			t.Fatalf("there is no indexer among %v", all)
		}
		o.Indexer = all[i].pid
		defer syscall.Kill(o.Indexer, syscall.SIGCONT) //nolint:errcheck // the next query would fail
	}
	r.mu.Lock()
	r.arrivals = nil
	r.mu.Unlock()
	var err error
	a.before, err = inventory(a.home.Index(), string(a.home), r.temp)
	labtest.Check(t, err)

	scenario := filepath.Join(r.files, "chaos.yaml")
	text, err1 := json.Marshal(o)
	reports, theirs, err2 := os.Pipe()
	stderr, err3 := os.Create(filepath.Join(r.files, "stderr"))
	labtest.Check(t, errors.Join(err1, err2, err3, os.WriteFile(scenario, []byte(tr.scenario()), 0o644)))
	defer reports.Close()
	defer stderr.Close()
	ctx, cancel := context.WithTimeout(t.Context(), trialLimit())
	defer cancel()
	command := r.command(ctx, a.home, "run", scenario, "--json", "--vmm", labtest.VMM())
	command.Env, command.Stderr, command.ExtraFiles = append(command.Env, ordersVariable+"="+string(text)), stderr, []*os.File{theirs}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGQUIT) } // for its stacks
	labtest.Check(t, errors.Join(command.Start(), theirs.Close()))
	a.listen(t, json.NewDecoder(reports))
	_ = command.Wait() // its end is judged with the record
	if a.exit, a.stderr = command.ProcessState, read(stderr.Name()); ctx.Err() != nil {
		t.Errorf("the command hung for %s", trialLimit())
	}
	if tr.Fault.kills() {
		a.arrivedThen = len(r.arrived())
	}
	return a
}

func (a *aftermath) listen(t *testing.T, reports *json.Decoder) {
	for {
		var r report
		switch err := reports.Decode(&r); {
		case err != nil:
			return // a kill may tear the last line
		case r.Event != nil:
			a.acknowledged = append(a.acknowledged, *r.Event)
		case r.Resumed:
			a.runningSince = time.Now()
		case r.Paused:
			a.stopRunning()
		case r.Broken != "":
			t.Error("the trial itself failed:", r.Broken)
		case r.Struck && a.struck.IsZero():
			a.struck, a.eventsThen, a.arrivedThen = time.Now(), len(a.acknowledged), len(a.arrived())
		}
		a.cgroups = append(a.cgroups, r.Cgroups...)
	}
}

func (a *aftermath) stopRunning() {
	if !a.struck.IsZero() && !a.runningSince.IsZero() {
		a.ranOn += min(time.Since(a.struck), time.Since(a.runningSince))
	}
	a.runningSince = time.Time{}
}
