//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	driver, err := drivers.Kept(h, t.VMM)
	return t.Base(driver), t.Snapshot(), err
}

// Match returns the templates that a name, or the start of an id, picks.
func Match(h home.Home, name string) ([]*Template, error) {
	all, err := List(h)
	return slices.DeleteFunc(all, func(t *Template) bool {
		return t.Name != name && (len(name) < 4 || !strings.HasPrefix(t.ID, name))
	}), err
}

// FrozenRuns returns the ids of the frozen runs that need each template, by its ID.
func FrozenRuns(h home.Home) (map[string][]string, error) {
	runs, err := evidence.List(h.Runs())
	if err != nil {
		return nil, err
	}
	needs := map[string][]string{}
	for _, run := range runs {
		if s, err := run.Snapshot(); err == nil {
			needs[s.Machine.TemplateID] = append(needs[s.Machine.TemplateID], run.ID())
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return needs, nil
}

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
		return fmt.Errorf("template %s is in use (wait for its runs to end)", t.ShortID())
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
			return fmt.Errorf("template %s is needed to replay %d frozen runs, such as %s (add --force to give that up)", t.ShortID(), len(runs), runs[0])
		}
	}
	if err := errors.Join(os.Remove(t.path(manifestFile)), os.RemoveAll(t.Dir)); err != nil {
		return err
	}
	if other, err := find(h, func(o *Template) bool { return o.VMM.SHA256 == t.VMM.SHA256 }); other != nil || err != nil {
		return err
	}
	return drivers.Forget(h, t.VMM)
}
