package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"amberlab/lab/drivers"
	"amberlab/lab/egress"
	"amberlab/lab/host"
	"amberlab/lab/image"
	"amberlab/lab/progress"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/scenarios"
	"amberlab/vmm/stopwatch"
)

// Check says whether a scenario can run on the named VMM, as far as that can
// be told without root.
func Check(s *scenarios.Scenario, vmmName string) error {
	if err := drivers.FitForRisk(vmmName); s.Risk == scenarios.RiskHigh && err != nil {
		return ScenarioError{s.Errorf("risk", "%w", err)}
	}
	return nil
}

func (s *supervisor) prepareHome(ctx context.Context) (err error) {
	o := s.Options
	if o.Parent == nil {
		if s.Scenario, err = WithImages(o.Home, o.Scenario); err != nil {
			return err
		}
		if err := cmp.Or(Check(o.Scenario, o.VMM), s.chooseAgent()); err != nil {
			return err
		}
	}
	if err := host.NeedRoot("running a scenario"); err != nil {
		return err
	}
	if err := o.Home.Create(); err != nil {
		return err
	}
	if err := Reclaim(ctx, o.Home); err != nil {
		fmt.Fprintln(o.Progress, "warning:", err)
	}
	s.key, err = o.Home.Key()
	return err
}

// admit makes sure of all that a run needs before it has a folder.
func (s *supervisor) admit(ctx context.Context) (err error) {
	o := s.Options
	if o.Parent != nil {
		return s.admitChild()
	}
	if err := refuseUnwatched(o.Scenario); err != nil {
		return err
	}
	if s.plan, err = egress.NewPlan(o.Scenario, o.Home); err != nil {
		return ScenarioError{err}
	}
	if err := s.dialModel(nil); err != nil {
		return err
	}
	s.layOut()
	s.drawCanaries()
	if s.next = (place{event.PhaseSetup, 1}); s.plan.Phases[event.PhaseSetup] == nil {
		s.next.Phase = event.PhaseAgent
	}
	var space int64
	for _, m := range s.machines {
		shape := template.ShapeFor(m.spec.Limits)
		space += shape.Space() + s.checkpointSpace(shape) + s.plan.CaptureSize()
	}
	if err := s.need(space, "a run that may fill its disk and be frozen"); err != nil {
		return err
	}
	if err := refuseFallBack(o); err != nil {
		return err
	}
	driver, err := drivers.Open(o.Home, o.VMM)
	stopwatch.Lap(ctx, "find the VMM")
	for _, m := range s.machines {
		if m.driver = driver; err == nil {
			err = m.findTemplate(ctx)
		}
	}
	return err
}

// findTemplate builds one of the machine's shape, if need be.
func (m *machine) findTemplate(ctx context.Context) error {
	o, name := m.of.Options, m.spec.Template
	from, err := image.FindNamed(o.Home, name)
	if errors.Is(err, image.ErrNotBuilt) {
		err = ScenarioError{o.Scenario.Errorf(m.spec.Key("template"), "the template %s has not been built in %s (run `%s`)", name, o.Home, image.BuildCommand(name))}
	} else if errors.Is(err, image.ErrUnknown) {
		err = ScenarioError{o.Scenario.Errorf(m.spec.Key("template"), "%w", err)}
	}
	if err != nil {
		return err
	}
	order := template.Order{Image: from, Driver: m.driver, Shape: template.ShapeFor(m.spec.Limits)}
	m.template, _, err = template.Ensure(ctx, o.Home, order, progress.New(o.Progress, template.Steps))
	return err
}

// checkpointSpace is for the copy that each checkpoint is compared with, and
// for as much again of stored changes.
func (s *supervisor) checkpointSpace(shape template.Shape) int64 {
	if !s.Scenario.Checkpoints {
		return 0
	}
	return 2 * (shape.Memory + shape.Disk)
}

// refuseFallBack keeps a host that has run Firecracker from turning to QEMU
// unasked, as it would if its KVM module were not loaded after a restart.
func refuseFallBack(o Options) error {
	why := drivers.KVM()
	if o.VMM != "" || why == nil {
		return nil
	}
	all, err := template.List(o.Home)
	if slices.ContainsFunc(all, func(t *template.Template) bool { return t.VMM.Name == drivers.Firecracker }) {
		return fmt.Errorf("this home has run Firecracker, so QEMU is used only with --vmm qemu, and KVM does not work now: %w", why)
	}
	return err
}
