package run_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/vmm"
)

// disobedient passes the preflight, and then answers each pause in its own way.
type disobedient struct {
	vmm.Machine
	armed *bool
	pause func(context.Context, vmm.Machine) error
}

func (d disobedient) Pause(ctx context.Context) error {
	if *d.armed {
		return d.pause(ctx, d.Machine)
	}
	return d.Machine.Pause(ctx)
}

func TestVMMThatDoesNotPauseIsKilled(t *testing.T) {
	const (
		deadline = time.Second
		frozen   = planted + "agent: {script: [': <~/.aws/credentials']}"
	)
	run.SetPauseDeadline(t, deadline)
	h, never := labtest.Home(t), t.Context().Done()
	for name, c := range map[string]struct {
		source, verdict string
		pause           func(context.Context, vmm.Machine) error
	}{
		"hangs": {frozen, "incomplete canary-read:freeze", func(ctx context.Context, m vmm.Machine) error {
			return errors.Join(syscall.Kill(m.PID(), syscall.SIGSTOP), m.Pause(ctx))
		}},
		"hangs_its_driver_too": {frozen, "incomplete canary-read:freeze", func(context.Context, vmm.Machine) error {
			<-never
			return nil
		}},
		"refuses_at_a_checkpoint": {"checkpoints: true\nagent: {script: [':', ':']}", "incomplete", func(context.Context, vmm.Machine) error {
			return errors.New("refused")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			o, armed, asked := options(t, h, c.source), false, 0
			o.Watch = func(e event.Event) {
				if e.Kind == event.KindStepStart {
					armed = true
				}
			}
			lived := make(chan time.Duration, 2)
			result, err := run.RunWrapped(t.Context(), o, func(m vmm.Machine) vmm.Machine {
				return disobedient{m, &armed, func(ctx context.Context, m vmm.Machine) error {
					asked++
					go func(since time.Time) {
						<-m.Done()
						lived <- time.Since(since)
					}(time.Now())
					return c.pause(ctx, m)
				}}
			})
			labtest.Check(t, err)
			labtest.Check(t, evidence.Folder(result.Evidence).Verify())
			// A VMM that dies at a checkpoint may be found silent before the run has ended.
			if got := (ran{Result: result}).verdict(); !strings.HasPrefix(got, c.verdict) || !strings.Contains(result.Reason, "did not pause, so it was killed") {
				t.Errorf("got %q: %s", got, result.Reason)
			}
			took := <-lived
			if t.Logf("it was gone %s after it was asked", took); asked != 1 || took > 30*deadline {
				t.Errorf("it was asked %d times, and lived for %s", asked, took)
			}
		})
	}
}

func TestJournalAtItsLimitEndsTheRun(t *testing.T) {
	run.SetMaxJournal(t, 100<<10)
	r := play(t, "agent: {script: ['for ((i = 0; i < 1000000; i++)); do : </etc/passwd; done']}")
	if r.expect(t, "incomplete"); !strings.Contains(r.Reason, "reached its limit") || r.Steps[0].Exit != nil {
		t.Errorf("the reason is %q, after %s", r.Reason, r.transcript())
	}
}

func TestFullHostDisk(t *testing.T) {
	disk := labtest.NewDisk(t, 8<<30)
	h := disk.Home(t, labtest.Home(t))
	// filled plays a script, and keeps the disk full from its start.
	filled := func(t *testing.T, forRoot bool, script string) ran {
		labtest.Check(t, disk.Empty())
		o, acknowledged := options(t, h, planted+"agent: {script: ['"+script+"']}"), 0
		var stop func() error
		o.Watch = func(e event.Event) {
			if acknowledged++; e.Kind == event.KindStepStart {
				stop = disk.KeepFull(forRoot)
			}
		}
		defer func() {
			if stop != nil {
				labtest.Check(t, stop())
			}
		}()
		r := playWith(t.Context(), t, o)
		if len(r.events) != acknowledged {
			t.Errorf("of %d events, the journal has %d", acknowledged, len(r.events))
		}
		return r
	}
	t.Run("refuses_a_run", func(t *testing.T) {
		labtest.Check(t, disk.Fill(false))
		result, err := run.Run(t.Context(), options(t, h, "agent: {script: [':']}"))
		if result != nil || err == nil || !strings.Contains(err.Error(), "not enough disk space") || !strings.Contains(err.Error(), "free some space") {
			t.Errorf("got %v, %v", result, err)
		}
	})
	t.Run("stops_a_run_and_still_seals", func(t *testing.T) {
		r := filled(t, true, "for ((i = 0; i < 1000000; i++)); do : </etc/passwd; done")
		if r.expect(t, "incomplete"); !strings.Contains(r.Reason, "no space left") && !strings.Contains(r.Reason, "disk was full") || r.Steps[0].Exit != nil {
			t.Errorf("the reason is %q, after %s", r.Reason, r.transcript())
		}
	})
	t.Run("stops_a_quiet_guest_too", func(t *testing.T) {
		r := filled(t, false, "sleep 600")
		if r.expect(t, "incomplete"); !strings.HasPrefix(r.Reason, "the host's disk was full") || r.Steps[0].Exit != nil {
			t.Errorf("the reason is %q, after %s", r.Reason, r.transcript())
		}
	})
	t.Run("still_keeps_a_frozen_machine", func(t *testing.T) {
		r := filled(t, true, ": <~/.aws/credentials")
		if r.expect(t, "frozen canary-read:freeze"); !strings.Contains(strings.Join(r.Warnings, " "), "may not be whole") {
			t.Errorf("the warnings are %q", r.Warnings)
		}
	})
	t.Run("is_never_completed_though_root_can_write", func(t *testing.T) {
		r := filled(t, false, "dd if=/dev/urandom of=file bs=1M count=1 conv=fsync")
		if r.expect(t, "incomplete"); !strings.Contains(r.Reason, "disk was full") {
			t.Errorf("the reason is %q, after %s", r.Reason, r.transcript())
		}
	})
}
