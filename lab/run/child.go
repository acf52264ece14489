package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"amberlab/classifiers"
	"amberlab/lab/egress"
	"amberlab/lab/preflight"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/gateway"
)

// Parent is a sealed run, for another to go on from a copy of its machine.
type Parent struct {
	Run evidence.Folder
	At  evidence.At
	// Release, if not nil, gives the child the scenario's own network, and lets a
	// held call through. Otherwise the child has the decoy internet.
	Release *Order
	// Lift lets a held call through on the decoy internet, and observes the child.
	Lift bool
	// Reset gives the child the scenario's own network, and lifts nothing.
	Reset bool
}

// Refusal says that a run is not one to go on from in the way that was asked.
type Refusal struct{ error }

// lineage is what a child has from its parent.
type lineage struct {
	handover
	source *restore.Source
	result *evidence.Result
	seal   string
}

// Origin implements restore.Templates, and keeps the template for the child.
func (s *supervisor) Origin(machine evidence.Machine) (_ restore.Base, _ vmm.Snapshot, err error) {
	if s.template, err = template.Of(machine, s.Home); err != nil {
		return restore.Base{}, vmm.Snapshot{}, err
	}
	return s.template.On(s.Home)
}

// admitChild is admit for a run that has a parent.
func (s *supervisor) admitChild() (err error) {
	p, l := s.Parent, &lineage{}
	if l.source, err = restore.Find(p.Run, p.At, s); err != nil {
		return err
	}
	s.lineage, s.driver, s.VMM = l, l.source.Base.Driver, l.source.Machine.VMM.Name
	if err := evidence.ReadJSON(handoverPath(p.Run, p.At), evidence.Format, &l.handover); errors.Is(err, fs.ErrNotExist) {
		return Refusal{fmt.Errorf("run %s did not store what its machine needs to go on (`amberlab replay exec` can still look inside it)", p.Run.ID())}
	} else if err != nil {
		return err
	}
	var errs [4]error
	l.result, errs[0] = p.Run.Result()
	l.seal, errs[1] = vmm.HashFile(p.Run.Path(evidence.ManifestFile))
	s.secrets, errs[2] = p.Run.Canaries()
	s.Scenario, errs[3] = storedScenario(p.Run)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if s.Scenario, err = s.Scenario.WithAgent(l.result.Agent); err != nil {
		return err
	}
	if err := cmp.Or(Check(s.Scenario, s.VMM), refuseUnwatched(s.Scenario)); err != nil {
		return err
	}

	plan := egress.DecoyPlan
	s.enforced, s.lifted = l.Enforced, l.Lifted
	if p.Release != nil || p.Reset {
		if err := s.mayRelease(); err != nil {
			return err
		}
		if plan = egress.ResumedPlan; !p.Reset {
			s.lifted = slices.Concat(l.Lifted, l.Holding)
		}
	}
	if s.plan, err = plan(s.Scenario, s.Home, l.Told); err != nil {
		return ScenarioError{err}
	}
	if s.plan.Phases[l.Next.Phase] == nil || l.Next.Step < 1 {
		return fmt.Errorf("read %s: its scenario has no such step", handoverPath(p.Run, p.At))
	}
	if err := s.inheritAgent(); err != nil {
		return err
	}
	if l.source.Warning != "" {
		s.plan.Warnings = append(s.plan.Warnings, l.source.Warning)
	}
	labels := map[string]string{}
	maps.Copy(labels, l.result.Labels)
	maps.Copy(labels, s.Labels)
	s.Labels, s.Observe, s.next = labels, l.result.Observe || p.Lift, l.Next
	return s.Home.Need(s.template.Space()+s.template.Memory+s.checkpointSpace(s.template.Shape)+s.plan.CaptureSize(), "a copy that may fill its disk and be frozen")
}

// storedScenario returns a run's scenario, with the very rules that judged it.
func storedScenario(run evidence.Folder) (*scenarios.Scenario, error) {
	scenario, err := scenarios.LoadBeside(run.Path(evidence.ScenarioFile), run.Path(evidence.FilesDir))
	if err != nil {
		return nil, err
	}
	files, err := run.Rules()
	if err == nil {
		scenario.Rules, err = classifiers.Load(files)
	}
	return scenario, err
}

// mayRelease keeps the host's secrets and network from any scenario but the lab's own.
func (s *supervisor) mayRelease() error {
	run, parent := s.Parent.Run, s.lineage.result
	manifest, err := run.Manifest()
	switch {
	case err != nil:
		return err
	case manifest.Key != s.key.Public():
		return Refusal{fmt.Errorf("run %s was not sealed by this lab, so its scenario is not trusted with this host's network and secrets (use `amberlab replay continue`)", run.ID())}
	case parent.Link == event.LinkContinue:
		return Refusal{fmt.Errorf("run %s is a replay of run %s, and stays on the decoy internet (release that run, or use `amberlab replay continue`)", run.ID(), parent.Parent)}
	}
	return nil
}

// link completes a child's description.
func (s *supervisor) link(run *event.Run) {
	p := s.Parent
	run.Parent, run.ParentSeal, run.ParentStep = s.lineage.result.ID, s.lineage.seal, int(p.At)
	if run.Link, run.Lifted = event.LinkContinue, p.Lift || len(s.lifted) > 0; p.Release != nil {
		run.Link, run.Owner = event.LinkRelease, s.lineage.result.Owner
	} else if p.Reset {
		run.Link = event.LinkReset
	}
}

// noteRelease records the order in the child's journal, and beside the parent's seal.
func (s *supervisor) noteRelease() error {
	order := s.Parent.Release
	if order == nil {
		return nil
	}
	s.recorder.note(event.Event{Kind: event.KindRelease, Operator: order.Operator, Detail: order.Reason})
	return s.Parent.Run.AddRelease(s.key, evidence.Release{Child: s.folder.ID(), Operator: order.Operator, Reason: order.Reason})
}

// takeOver is the rest of start for a child: it brings the copy to where its
// workload can go on.
func (s *supervisor) takeOver(at restore.Place) error {
	l, g := s.lineage, s.gateway.Load()
	files, err := l.source.Unpack(l.source.Template, s.work.Dir)
	if err != nil {
		return err
	}
	// The guest's kernel sends as soon as it runs, so its network comes first.
	g.Limit(gateway.Limits(s.Scenario.Network.Limits))
	phase := s.plan.Phases[l.Next.Phase]
	if err := g.Apply(phase.Policy); err != nil {
		return err
	}
	if l.Entered {
		s.inForce = phase
	}
	report := preflight.Outside(at.Network)
	if err := errors.Join(report.Err(), evidence.WriteJSON(s.folder.Path(evidence.PreflightFile), report), s.noteRelease()); err != nil {
		return err
	}
	// This guest is not the lab's own, so an order cannot wait for it to start.
	s.obeyOrders()
	s.betweenSessions(func() {
		// What it sends may freeze the run, which then needs the machine.
		if s.guest, err = s.template.Base(s.watchedDriver()).Restore(context.WithoutCancel(s.running), at, files); err != nil {
			s.stop(err)
			return
		}
		s.stopped = make(chan stopped, 1)
		context.AfterFunc(s.running, s.stopGuest)
		s.watch(l.source.Delivered)
	})
	if err != nil {
		return err
	}

	ctx, cancel := within(s.running, setupDeadline)
	defer cancel()
	envd := s.guest.Envd
	if err := envd.SetClock(ctx); err != nil {
		return err
	}
	if string(g.Authority()) != l.Authority {
		if err := s.plant(ctx, s.plan.Trust(g.Authority())); err != nil {
			return err
		}
	}
	if err := s.lift(ctx); err != nil {
		return err
	}
	return envd.Probe(ctx)
}

// wake lets a child's workload go on, once.
func (s *supervisor) wake() error {
	if s.lineage == nil || s.woken {
		return nil
	}
	s.woken = true
	s.thawed.Store(true)
	return s.tell(s.guest.Envd.Thaw)
}
