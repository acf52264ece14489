package chaos_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"amberlab/envd/client"
	"amberlab/lab/chaos"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/vmm"
)

// ordersVariable holds the orders of a command that is to be struck.
const ordersVariable = "AMBERLAB_TEST_TRIAL"

type orders struct {
	Trial trial
	Disk  labtest.Disk
	// Indexer is the pid of the one that the test started.
	Indexer int
}

// report is one line that the victim writes to descriptor 3.
type report struct {
	// Event has been acknowledged: the rules and the user's terminal have had it.
	Event *event.Event `json:",omitempty"`
	// Cgroups are those of a VMM that has been started.
	Cgroups []string `json:",omitempty"`
	// Struck says that the fault has had its effect, or that a kill is about to.
	Struck bool `json:",omitempty"`
	// Paused and Resumed tell of the vCPUs.
	Paused, Resumed bool `json:",omitempty"`
	// Broken is a failure of the test's own.
	Broken string `json:",omitempty"`
}

// shortPatience keeps a trial from waiting 15 s on a guest that it has silenced.
const shortPatience = 3 * time.Second

// victim is inside the command's process, and strikes it.
type victim struct {
	orders
	run      run.Tapped
	once     sync.Once
	machine  atomic.Pointer[tappedMachine]
	panicked chan struct{}
	turned   chan struct{}

	mu      sync.Mutex
	reports *json.Encoder
	// pausesFor is the stage that the next pause belongs to.
	pausesFor stage
}

func becomeVictim(text string) {
	syscall.CloseOnExec(3)
	v := &victim{reports: json.NewEncoder(os.NewFile(3, "reports")), pausesFor: atPreflight, panicked: make(chan struct{}), turned: make(chan struct{})}
	v.check(errors.Join(json.Unmarshal([]byte(text), &v.orders), os.Unsetenv(ordersVariable)))
	run.Tap(func(r run.Tapped) {
		v.run = r
		tell := r.Watch
		r.Watch = func(e event.Event) {
			tell(e)
			v.see(&e)
		}
		if v.Trial.Fault.is(killEnvd, kernelPanic, hostileEnvd) {
			r.Patience = shortPatience
		}
		v.reach(atAdmit)
	}, func(d vmm.Driver) vmm.Driver { return tappedDriver{d, d.(vmm.Habitual), v} })
}

func (v *victim) say(r report) {
	v.mu.Lock()
	defer v.mu.Unlock()
	_ = v.reports.Encode(r) // only the test's death can fail it
}

func (v *victim) check(err error) {
	if err != nil {
		v.say(report{Broken: err.Error()})
	}
}

func (v *victim) expectPause(at stage) (was stage) {
	v.mu.Lock()
	defer v.mu.Unlock()
	was, v.pausesFor = v.pausesFor, at
	return was
}

func (v *victim) see(e *event.Event) {
	v.say(report{Event: e})
	switch {
	case e.Kind == event.KindRunStart:
		v.reach(atOpen)
	case e.Kind == event.KindRunEnd:
		v.reach(atSeal)
	case e.Kind == event.KindStepEnd && e.Phase == event.PhaseAgent && e.Step == 1:
		v.expectPause(atCheckpoint)
	case e.Kind == event.KindStepStart && e.Phase == event.PhaseAgent && e.Step == 2:
		v.expectPause(atFreeze)
	case v.Trial.Fault.floods():
		if e.Path == floodMark {
			v.once.Do(func() { v.say(report{Struck: true}) })
		}
	case strings.HasPrefix(e.Path, stageMark):
		v.reach(stage(strings.TrimPrefix(e.Path, stageMark)))
	}
}

func (v *victim) reach(at stage) {
	if at != v.Trial.Stage || v.Trial.Fault.floods() {
		return
	}
	v.once.Do(func() {
		if v.Trial.Delay == 0 {
			v.strike()
		} else {
			time.AfterFunc(v.Trial.Delay, v.strike)
		}
	})
}

func (v *victim) strike() {
	fault, struck := v.Trial.Fault, true
	if fault.fills() {
		forRoot := v.Trial.Seed%4 != 0
		v.check(v.Disk.Fill(forRoot))
		v.Disk.KeepFull(forRoot) // for as long as this process lives
	}
	switch fault {
	case killSupervisor, killOnFullDisk:
		v.say(report{Struck: true})
		v.check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	case killVMM:
		m := v.machine.Load()
		if struck = m.process.Kill() == nil; struck {
			<-m.Done()
		}
	case killEnvd:
		// The kernel drops a SIGKILL for its PID 1, and envd catches the usual others.
		struck = v.crashGuest("kill -KILL 1; kill -SEGV 1")
	case kernelPanic:
		struck = v.crashGuest("echo c >/proc/sysrq-trigger")
	case hostileEnvd:
		close(v.turned)
		return // the link says so, once it has sent some
	case stalledIndex:
		v.check(syscall.Kill(v.Indexer, syscall.SIGSTOP))
	case clockStep:
		v.stepClocks()
	}
	if struck {
		v.say(report{Struck: true})
	}
}

// inGuest runs a script as root where no guard applies, as after an exploit.
func (v *victim) inGuest(ctx context.Context, script string) {
	_, _ = v.run.Envd().Exec(ctx, client.Command{Args: []string{"sh", "-c", script}, User: "root", Investigator: true})
}

func (v *victim) crashGuest(script string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
	defer cancel()
	go v.inGuest(ctx, script)
	select {
	case <-v.panicked:
		return true
	case <-v.machine.Load().Done():
	case <-ctx.Done():
	}
	return false
}

// stepClocks moves the supervisor's clock and, while the guest runs, the guest's the other way.
func (v *victim) stepClocks() {
	by := []time.Duration{time.Hour, -time.Hour, 400 * 24 * time.Hour, -400 * 24 * time.Hour}[v.Trial.Seed%4]
	before := time.Now()
	chaos.StepClock(by)
	if moved := time.Now().Round(0).Sub(before.Round(0)); (moved - by).Abs() > time.Minute {
		v.check(fmt.Errorf("the clock moved by %s, not %s", moved, by))
	}
	if at := v.Trial.Stage; at.from(atSetup) && !at.from(atFreeze) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		v.inGuest(ctx, fmt.Sprintf("date -s @%d", before.Add(-by).Unix()))
	}
}

type tappedDriver struct {
	vmm.Driver
	vmm.Habitual
	*victim
}

func (d tappedDriver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (vmm.Machine, error) {
	spec.Console = io.MultiWriter(&panicWatch{seen: sync.OnceFunc(func() { close(d.panicked) })}, spec.Console)
	machine, err := d.Driver.Restore(ctx, spec, from)
	if err != nil {
		return nil, err
	}
	// This holds a pidfd, so a late kill cannot reach another process.
	process, err := os.FindProcess(machine.PID())
	d.check(errors.Join(err, netlink.SetNetNsIdByPid(machine.PID(), os.Getpid())))
	if n, err := namespaces(); n == 0 {
		d.check(errors.Join(errors.New("the run's namespace cannot be seen"), err))
	}
	list, err := os.ReadFile(filepath.Join(spec.Dir, "cgroups"))
	d.check(err)
	d.say(report{Cgroups: strings.Fields(string(list))})
	m := &tappedMachine{machine, d.victim, process}
	d.machine.Store(m)
	d.reach(atRestore)
	return m, nil
}

// panicWatch reads the guest's console for the last words of its kernel or envd.
type panicWatch struct {
	tail []byte
	seen func()
}

func (w *panicWatch) Write(p []byte) (int, error) {
	w.tail = append(w.tail[max(0, len(w.tail)-20):], p...)
	if bytes.Contains(w.tail, []byte("Kernel panic")) || bytes.Contains(w.tail, []byte("SIGSEGV: ")) {
		w.seen()
	}
	return len(p), nil
}

type tappedMachine struct {
	vmm.Machine
	victim  *victim
	process *os.Process
}

func (m *tappedMachine) Pause(ctx context.Context) error {
	m.victim.reach(m.victim.expectPause(""))
	err := m.Machine.Pause(ctx)
	m.victim.say(report{Paused: err == nil})
	return err
}

func (m *tappedMachine) Resume(ctx context.Context) error {
	m.victim.say(report{Resumed: true})
	return m.Machine.Resume(ctx)
}

func (m *tappedMachine) Save(ctx context.Context, base string) (*vmm.Saved, error) {
	m.victim.reach(atSave)
	return m.Machine.Save(ctx, base)
}

func (m *tappedMachine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, err := m.Machine.Dial(ctx)
	if v := m.victim; err == nil && v.Trial.Fault == hostileEnvd {
		conn = newTurncoat(conn, v.turned, garbage(v.Trial), func() { v.say(report{Struck: true}) })
	}
	return conn, err
}
