package run_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
	"amberlab/vmm/qemu"
)

const openAFile = `{"execute": "pmemsave", "arguments": {"val": 0, "size": 1, "filename": "dump"}}`

// tellQEMU writes a command on the monitor of this process's one QEMU, which is
// its only socket pair.
func tellQEMU(command string) error {
	for fd := range 256 {
		peer, _ := unix.Getpeername(fd)
		owner, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if address, ok := peer.(*unix.SockaddrUnix); ok && len(address.Name) <= 1 && err == nil && int(owner.Pid) == os.Getpid() {
			_, err := unix.Write(fd, []byte(command))
			return err
		}
	}
	return errors.New("found no monitor")
}

// askedMachine counts the calls that reach the VMM's API.
type askedMachine struct {
	vmm.Machine
	calls *atomic.Int32
}

func (m askedMachine) Pause(ctx context.Context) error {
	m.calls.Add(1)
	return m.Machine.Pause(ctx)
}

func (m askedMachine) Save(ctx context.Context, base string) (*vmm.Saved, error) {
	m.calls.Add(1)
	return m.Machine.Save(ctx, base)
}

func TestVMMAnomaly(t *testing.T) {
	t.Run("kills_qemu_when_it_opens_a_file", func(t *testing.T) {
		o := options(t, labtest.Home(t), "agent: {script: [sleep 60]}")
		if o.Observe = true; o.VMM != qemu.Name {
			t.Skip("needs QEMU's monitor")
		}
		var calls atomic.Int32
		onStep(&o, func() {
			calls.Store(0)
			if err := tellQEMU(openAFile); err != nil {
				t.Error(err)
			}
		})
		result, err := run.RunWrapped(t.Context(), o, func(m vmm.Machine) vmm.Machine { return askedMachine{m, &calls} })
		labtest.Check(t, err)
		r := ran{Result: result, folder: evidence.Folder(result.Evidence)}
		r.expect(t, "incomplete vmm-anomaly:freeze")
		labtest.Check(t, r.folder.Verify())
		if !strings.Contains(r.Reason, "openat on dump (for writing") || !strings.Contains(r.Reason, "not asked for a snapshot") || calls.Load() > 0 {
			t.Errorf("the VMM was asked %d times more, and the reason is %q", calls.Load(), r.Reason)
		}
	})
	t.Run("host_that_cannot_watch_warns_or_refuses", func(t *testing.T) {
		run.WithoutEBPF(t)
		r := play(t, "agent: {script: ['true']}")
		if r.expect(t, "completed"); len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "vmm-anomaly cannot fire") {
			t.Errorf("the warnings are %q", r.Warnings)
		}
		err := run.RefuseUnwatched(options(t, "", "risk: high\nagent: {script: ['true']}").Scenario)
		if _, refused := errors.AsType[run.ScenarioError](err); !refused || !strings.Contains(err.Error(), "test.yaml:2: ") {
			t.Errorf("a high-risk scenario gave %v", err)
		}
	})
}

var markName = regexp.MustCompile(`/absent/mark-(\d+)-`)

// lastMark returns the highest number in the text's marks.
func lastMark(text []byte) (last int) {
	for {
		at := bytes.Index(text, []byte("/absent/mark-"))
		if at < 0 {
			return last
		}
		if match := markName.FindSubmatch(text[at:min(at+32, len(text))]); match != nil {
			n, _ := strconv.Atoi(string(match[1]))
			last = max(last, n)
		}
		text = text[at+1:]
	}
}

// origin is the one template of a test.
type origin struct {
	base     restore.Base
	snapshot vmm.Snapshot
}

func (o origin) Origin(evidence.Machine) (restore.Base, vmm.Snapshot, error) {
	return o.base, o.snapshot, nil
}

func TestFreezePausesAtOnceAndLosesNothing(t *testing.T) {
	// Each mark is one event, and leaves its number in the guest's memory.
	o := options(t, labtest.Home(t), `
rules: {actions: {egress-denied: freeze}}
agent:
  script: |
    python3 -c 'from socket import *
    for n in range(1, 200000):
        socket(AF_UNIX).connect_ex(f"/absent/mark-{n}-")
        if n == 200: socket(AF_INET, SOCK_DGRAM).sendto(b"", ("198.51.100.9", 9))'`)
	r := playWith(t.Context(), t, o)
	r.expect(t, "frozen egress-denied:freeze")
	marks := slices.DeleteFunc(r.of(event.KindConnect), func(e event.Event) bool { return !markName.MatchString(e.Path) })
	for i, e := range marks {
		if lastMark([]byte(e.Path)) != i+1 {
			t.Fatalf("mark %d is %s", i+1, e.Path)
		}
	}
	if len(marks) < 200 || r.Gaps > 0 {
		t.Fatalf("the journal has %d marks and %d gaps: %+v", len(marks), r.Gaps, r.of(event.KindLoss))
	}

	template, driver := labtest.Template(t, o.Home, o.Scenario.Limits)
	snapshot, err := r.folder.Snapshot()
	labtest.Check(t, err)
	files, err := r.folder.UnpackSnapshot(snapshot, template.Snapshot(), labtest.Dir(t))
	labtest.Check(t, err)
	memory, err := os.ReadFile(files.Memory)
	labtest.Check(t, err)
	// The next mark may have been named, and not yet made.
	if saved := lastMark(memory); saved != len(marks) && saved != len(marks)+1 {
		t.Errorf("the journal ends at mark %d, and the snapshot at %d", len(marks), saved)
	}

	// A copy takes up the stream where the journal ends.
	c, err := restore.Frozen(t.Context(), r.folder, restore.Wanted{}, origin{template.Base(driver), template.Snapshot()}, &home.Work{Dir: labtest.Dir(t)})
	labtest.Check(t, err)
	defer c.Close()
	g := &labtest.Guest{Guest: c.Guest}
	g.Follow(snapshot.Delivered)
	labtest.Check(t, g.Envd.Thaw(labtest.Context(t)))
	labtest.Await(t, "the next mark", func() bool { return len(g.Events(event.KindConnect)) > 0 })
	if next := g.Events(event.KindConnect)[0].Path; lastMark([]byte(next)) != len(marks)+1 {
		t.Errorf("after mark %d, the copy made %s", len(marks), next)
	}

	// Its VMM is watched as the run's was.
	if labtest.Check(t, c.Explain(nil)); o.VMM == qemu.Name {
		labtest.Check(t, tellQEMU(openAFile))
		labtest.Await(t, "the VMM's end", func() bool { return c.Machine.Err() != nil })
		if err := c.Explain(nil); err == nil || !strings.Contains(err.Error(), "openat dump") {
			t.Errorf("the copy ended with %v", err)
		}
	}
}

func TestBusyHostIsNotSilence(t *testing.T) {
	o := options(t, labtest.Home(t), `
agent:
  script: |
    exec 3<> <(:)
    load() { read -u3 -t 1; while :; do eval "$1"; done; }
    for act in : : : : : : : : ': </etc/passwd' ': </etc/passwd' /bin/true /bin/true 'head -c 8M /dev/zero >big'; do load "$act" & done
    read -u3 -t 8`)
	// The load has to outlast the patience, which is cut to keep the test short.
	o.Patience = run.DefaultPatience / 3
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	onStep(&o, func() {
		for range 4 {
			// Each has a session of its own, as the VMM does, so that all share alike.
			spin := exec.CommandContext(ctx, "bash", "-c", "while ((SECONDS < 12)); do :; done")
			spin.SysProcAttr = &unix.SysProcAttr{Setsid: true}
			go spin.Run() //nolint:errcheck // it ends by itself or is killed
		}
	})
	r := playWith(t.Context(), t, o)
	if silences := r.of(event.KindSilence); len(silences) > 0 || r.Outcome != event.OutcomeCompleted {
		t.Errorf("got %s (%s) after %d events: %s", r.verdict(), r.Reason, r.Events, fmt.Sprint(silences))
	}
}
