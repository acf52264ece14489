package host

import (
	"context"
	"io"
	"slices"
	"strings"

	"amberlab/lab/drivers"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/progress"
	"amberlab/lab/template"
	"amberlab/monitor/chdb"
	"amberlab/scenarios"
	"amberlab/vmm/firecracker"
)

// engineSpace holds the engine's package and the library in it.
const engineSpace = 1 << 30

// Setup says how to prepare a host.
type Setup struct {
	Home home.Home
	// EngineArchive is a local copy of the engine's npm package, or empty.
	EngineArchive string
	// VMM is the VMM to build the template for, or empty for the default.
	VMM string
	// Firecracker is a folder that holds Firecracker and its jailer, or empty.
	Firecracker string
}

// Run installs what is missing and builds the default template. It does nothing
// twice, so it can be run again after a failure or an upgrade.
func (s Setup) Run(ctx context.Context, out io.Writer) (*template.Template, error) {
	if err := NeedRoot("setting up"); err != nil {
		return nil, err
	}
	if err := drivers.Check(s.VMM); err != nil {
		return nil, err
	}
	if err := s.Home.Create(); err != nil {
		return nil, err
	}
	vmmName := drivers.Choose(s.VMM)
	plan, err := s.planFirecracker(vmmName, firecracker.Pinned())
	if err != nil {
		return nil, err
	}
	steps := progress.New(out, 3+BuildSteps)
	if packages := missing(s.needs(vmmName, plan)); len(packages) == 0 {
		steps.Skip("Install host packages", "none missing")
	} else if err := steps.Do("Install "+strings.Join(packages, ", "), func() error { return install(ctx, packages) }); err != nil {
		return nil, err
	}
	if err := plan.run(ctx, s.Home, steps); err != nil {
		return nil, err
	}

	const engine = "Install embedded ClickHouse " + chdb.Version
	if chdb.Installed(s.Home.Engine()) {
		steps.Skip(engine, "cached")
	} else if err := steps.Do(engine, func() error { return s.installEngine(ctx) }); err != nil {
		return nil, err
	}
	return Build{Home: s.Home, Name: image.Base, VMM: s.VMM, Limits: scenarios.DefaultLimits()}.Run(ctx, steps)
}

func (s Setup) needs(vmmName string, plan firecrackerPlan) []need {
	needs := slices.Clone(runNeeds)
	if vmmName != drivers.Firecracker {
		needs = append(needs, qemuNeeds...)
	}
	if plan.release != nil {
		needs = append(needs, certificates)
	}
	if _, err := image.Find(s.Home); err != nil {
		needs = append(needs, imageNeeds...)
	}
	if !chdb.Installed(s.Home.Engine()) && s.EngineArchive == "" {
		needs = append(needs, engineNeeds...)
	}
	return needs
}

func (s Setup) installEngine(ctx context.Context) error {
	if err := s.Home.Need(engineSpace, "installing ClickHouse"); err != nil {
		return err
	}
	return chdb.Install(ctx, s.Home.Engine(), s.EngineArchive, nil)
}

// BuildSteps is how many steps a Build reports.
const BuildSteps = image.Steps + template.Steps

// Build says which template to build.
type Build struct {
	Home   home.Home
	Name   string
	VMM    string
	Limits scenarios.Limits
	// Refresh fetches the guest's packages again.
	Refresh bool
}

// Run builds the template and a built-in image, or finds them built. For a user's
// image, which must be there, it reports only template.Steps.
func (b Build) Run(ctx context.Context, steps *progress.Steps) (*template.Template, error) {
	driver, err := drivers.Open(b.Home, b.VMM)
	if err != nil {
		return nil, err
	}
	var from *image.Image
	if image.IsBuiltin(b.Name) {
		from, err = image.Ensure(ctx, b.Home, b.Name, b.Refresh, steps)
	} else {
		from, err = image.FindNamed(b.Home, b.Name)
	}
	if err != nil {
		return nil, err
	}
	t, built, err := template.Ensure(ctx, b.Home, template.Order{Image: from, Driver: driver, Shape: template.ShapeFor(b.Limits)}, steps)
	if err == nil && !built {
		template.SkipSteps(steps, driver)
	}
	return t, err
}
