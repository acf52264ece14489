//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"amberlab/lab/drivers"
	"amberlab/lab/home"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
)

// Hold keeps the template from being removed until the result is closed.
func (t *Template) Hold(ctx context.Context) (io.Closer, error) {
	return home.Lock(ctx, t.Dir, unix.LOCK_SH)
}

// Base returns what the template's machines share, on driver.
func (t *Template) Base(driver vmm.Driver) restore.Base {
	return restore.Base{
		Driver: driver, CPUs: t.CPUs, Memory: t.Memory,
		Kernel: t.path(kernelFile), Initrd: t.path(initrdFile), RootDisk: t.path(rootFile),
	}
}

// Origins finds frozen runs' templates in a home, for replay.
type Origins home.Home

// Origin implements restore.Templates.
func (o Origins) Origin(machine evidence.Machine) (restore.Base, vmm.Snapshot, error) {
	t, err := Of(machine, home.Home(o))
	if err != nil {
		return restore.Base{}, vmm.Snapshot{}, err
	}
	return t.On(home.Home(o))
}

// On returns what restoring needs, with the home's own copy of the template's VMM.
func (t *Template) On(h home.Home) (restore.Base, vmm.Snapshot, error) {
	if err := t.findVMM(h); err != nil {
		return restore.Base{}, vmm.Snapshot{}, err
	}
	driver, err := drivers.Kept(h, t.VMM)
	return t.Base(driver), t.Snapshot(), err
}

// findVMM has the home keep this host's installed VMM, if an imported template
// needs one that it lacks, and says how the two differ. A bundle brings no VMM.
func (t *Template) findVMM(h home.Home) error {
	if _, err := h.VMMs().Files(t.VMM.SHA256); err == nil || !t.Imported || !slices.Contains(drivers.Names, t.VMM.Name) {
		return nil
	}
	installed, err := drivers.Open(h, t.VMM.Name)
	if err != nil {
		return err
	}
	if id := installed.Identity(); id.SHA256 != t.VMM.SHA256 {
		return fmt.Errorf("it was made by %s %s with sha256 %.12s, and this host's is %s with sha256 %.12s (install that same build here: no VMM is taken from a bundle)",
			t.VMM.Name, t.VMM.Version, t.VMM.SHA256, id.Version, id.SHA256)
	}
	return nil
}

// InUse reports whether a live run holds the template.
func (t *Template) InUse() bool {
	lock, err := home.TryLock(t.Dir, unix.LOCK_EX)
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, home.ErrLocked)
}

// Match returns the templates that a name, or the start of an id, picks.
func Match(h home.Home, name string) ([]*Template, error) {
	all, err := All(h)
	return slices.DeleteFunc(all, func(t *Template) bool {
		return t.Name != name && (len(name) < 4 || !strings.HasPrefix(t.ID, name))
	}), err
}

// FrozenRuns returns the ids of the runs that need each template, by its ID: those
// with a snapshot or a checkpoint.
func FrozenRuns(h home.Home) (map[string][]string, error) {
	runs, err := evidence.List(h.Runs())
	if err != nil {
		return nil, err
	}
	needs := map[string][]string{}
	for _, run := range runs {
		machines, err := run.KeptMachines()
		if err != nil {
			return nil, err
		}
		for _, machine := range machines {
			needs[machine.TemplateID] = append(needs[machine.TemplateID], run.ID())
		}
	}
	return needs, nil
}

// Needed says that a run, live or frozen, keeps a template from being removed.
type Needed struct{ error }

// Remove removes a template that no live run uses and, unless forced, that no
// frozen run needs. A kept VMM goes with the last template that it made.
func Remove(ctx context.Context, h home.Home, t *Template, force bool) error {
	all, err := home.Lock(ctx, h.Templates(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer all.Close()
	lock, err := home.TryLock(t.Dir, unix.LOCK_EX)
	if errors.Is(err, home.ErrLocked) {
		return Needed{fmt.Errorf("template %s is in use (wait for its runs to end)", t.ShortID())}
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if !force {
		needs, err := FrozenRuns(h)
		if err != nil {
			return err
		}
		if runs := needs[t.ID]; len(runs) > 0 {
			return Needed{fmt.Errorf("template %s is needed to replay %d frozen runs, such as %s (add --force to give that up)", t.ShortID(), len(runs), runs[0])}
		}
	}
	if err := errors.Join(os.Remove(t.path(manifestFile)), os.RemoveAll(t.Dir)); err != nil {
		return err
	}
	others, err := All(h)
	// What an imported template says of its VMM is no reason to remove one.
	if err != nil || t.Imported || slices.ContainsFunc(others, func(o *Template) bool { return o.VMM.SHA256 == t.VMM.SHA256 }) {
		return err
	}
	return drivers.Forget(h, t.VMM)
}
