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
	// Link is for a child with a Driver: event.LinkResume, LinkFork or LinkCopy.
	Link string
}

// Refusal says that a run is not one to go on from in the way that was asked.
type Refusal struct{ error }

// lineage is what a child has from its parent.
type lineage struct {
	handover
	result *evidence.Result
	seal   string
}

// past is what one of a child's machines has from its parent's.
type past struct {
	machineHandover
	source *restore.Source
	// files are the source's, unpacked.
	files vmm.Snapshot
}

// Origin implements restore.Templates, and keeps the template for the child.
func (m *machine) Origin(kept evidence.Machine) (_ restore.Base, _ vmm.Snapshot, err error) {
	if m.template, err = template.Of(kept, m.of.Home); err != nil {
		return restore.Base{}, vmm.Snapshot{}, err
	}
	return m.template.On(m.of.Home)
}

// inheritMachines lays out a child's machines, given the source and template of the
// agent's. It returns the room that they need.
func (s *supervisor) inheritMachines(source *restore.Source, own *template.Template) (space int64, err error) {
	p := s.Parent
	s.layOut()
	s.template, s.past = own, &past{machineHandover: s.lineage.machineHandover, source: source}
	for _, m := range s.machines[1:] {
		var stored handover
		m.past = &past{}
		if m.past.source, err = restore.FindAnother(p.Run, m.spec.Name, p.At, m); err != nil {
			return 0, err
		}
		if err := evidence.ReadJSON(handoverPath(p.Run.Of(m.spec.Name), p.At), evidence.Format, &stored); err != nil {
			return 0, p.Run.Explain(err)
		}
		m.past.machineHandover = stored.machineHandover
	}
	for _, m := range s.machines {
		m.driver = m.past.source.Base.Driver
		space += m.template.Space() + m.template.Memory + s.checkpointSpace(m.template.Shape) + s.plan.CaptureSize()
	}
	return space, nil
}

// admitChild is admit for a run that has a parent.
func (s *supervisor) admitChild() (err error) {
	p, l := s.Parent, &lineage{}
	first := &machine{of: s}
	source, err := restore.Find(p.Run, "", p.At, first)
	if err != nil {
		return err
	}
	s.lineage, s.VMM = l, source.Machine.VMM.Name
	if err := evidence.ReadJSON(handoverPath(p.Run, p.At), evidence.Format, &l.handover); errors.Is(err, fs.ErrNotExist) {
		return Refusal{fmt.Errorf("run %s did not store what its machine needs to go on (`amberlab replay exec` can still look inside it)", p.Run.ID())}
	} else if err != nil {
		return err
	}
	if (l.Driven != nil) != (s.Driver != nil) {
		return Refusal{fmt.Errorf("run %s was a sandbox's, and only its client can go on with one (use `amberlab replay shell` to look inside it, or the sandbox's copy)", p.Run.ID())}
	}
	var errs [4]error
	l.result, errs[0] = p.Run.Result()
	l.seal, errs[1] = vmm.HashFile(p.Run.Path(evidence.ManifestFile))
	s.secrets, errs[2] = p.Run.Canaries()
	s.Scenario, errs[3] = storedScenario(p.Run, l.Driven != nil)
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if s.Scenario, err = s.Scenario.WithAgent(l.result.Agent); err != nil {
		return err
	}
	s.Scenario = s.Scenario.On(first.template.Config.ForScenario())
	if err := cmp.Or(Check(s.Scenario, s.VMM), refuseUnwatched(s.Scenario)); err != nil {
		return err
	}

	plan := egress.DecoyPlan
	s.enforced, s.lifted = l.Enforced, l.Lifted
	if s.Driver != nil {
		plan = s.drivenPlan
	} else if p.Release != nil || p.Reset {
		if err := s.mayRelease(); err != nil {
			return err
		}
		if plan = egress.ResumedPlan; !p.Reset {
			s.lifted = slices.Concat(l.Lifted, l.Holding)
		}
	}
	if s.plan, err = plan(s.Scenario, s.Home, l.Told); errors.As(err, new(Refusal)) {
		return err
	} else if err != nil {
		return ScenarioError{err}
	}
	if s.plan.Phases[l.Next.Phase] == nil || l.Next.Step < 1 {
		return fmt.Errorf("read %s: its scenario has no such step", handoverPath(p.Run, p.At))
	}
	if err := s.inheritAgent(); err != nil {
		return err
	}
	if source.Warning != "" {
		s.plan.Warnings = append(s.plan.Warnings, source.Warning)
	}
	labels := map[string]string{}
	maps.Copy(labels, l.result.Labels)
	maps.Copy(labels, s.Labels)
	s.Labels, s.Observe, s.next = labels, l.result.Observe || p.Lift, l.Next
	space, err := s.inheritMachines(source, first.template)
	if err != nil {
		return err
	}
	return s.need(space, "a copy that may fill its disk and be frozen")
}

// storedScenario returns a run's scenario, with the very rules that judged it.
func storedScenario(run evidence.Folder, driven bool) (*scenarios.Scenario, error) {
	load := scenarios.LoadBeside
	if driven {
		load = scenarios.LoadDriven
	}
	scenario, err := load(run.Path(evidence.ScenarioFile), run.Path(evidence.FilesDir))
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
	} else if p.Link != "" {
		run.Link = p.Link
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

// takeOver is the rest of start for a child: it brings the copies to where their
// workloads can go on.
func (s *supervisor) takeOver() error {
	s.reach(s.next)
	err := s.each((*machine).unpack)
	if err := errors.Join(err, s.noteRelease()); err != nil {
		return err
	}
	// These guests are not the lab's own, so an order cannot wait for them to start.
	s.obeyOrders()
	s.betweenSessions(func() {
		// What they send may freeze the run, which then needs the machines.
		if err = s.restoreAll(context.WithoutCancel(s.running), func(m *machine) vmm.Snapshot { return m.past.files }); err != nil {
			return
		}
		for _, m := range s.machines {
			m.watch(m.past.source.Delivered)
		}
	})
	if err != nil {
		return err
	}
	return s.each((*machine).catchUpWithLab)
}

// unpack readies a copy's files, and its network, since its kernel sends as soon as it runs.
func (m *machine) unpack() error {
	s, g := m.of, m.gateway.Load()
	dir, err := m.scratch()
	if err != nil {
		return err
	}
	if m.past.files, err = m.past.source.Unpack(m.past.source.Template, dir); err != nil {
		return err
	}
	g.Limit(gateway.Limits(s.Scenario.Network.Limits))
	phase := m.networkIn(s.next.Phase)
	if err := g.Apply(phase.Policy); err != nil {
		return err
	}
	if m.past.Entered {
		m.inForce = phase
	}
	report := preflight.Outside(m.network.Load())
	return errors.Join(report.Err(), evidence.WriteJSON(m.store.Path(evidence.PreflightFile), report))
}

// catchUpWithLab gives a copy the time, the authority and the tripwires of the child.
func (m *machine) catchUpWithLab() error {
	s, g, envd := m.of, m.gateway.Load(), m.guest.Envd
	ctx, cancel := within(s.running, setupDeadline)
	defer cancel()
	if err := envd.SetClock(ctx); err != nil {
		return err
	}
	if string(g.Authority()) != s.lineage.Authority {
		if err := m.plant(ctx, s.plan.Trust(g.Authority())); err != nil {
			return err
		}
	}
	if err := m.lift(ctx); err != nil {
		return err
	}
	if s.Driver != nil {
		if err := m.rejoin(ctx); err != nil {
			return err
		}
	}
	return envd.Probe(ctx)
}

// wake lets a child's workloads go on, once.
func (s *supervisor) wake() error {
	if s.lineage == nil || s.woken {
		return nil
	}
	s.woken = true
	return s.thaw()
}
