package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// importedName is both the name of each template that came in a bundle and the
// folder that they are kept in. List does not look there, so no new run can get one.
const importedName = "imported"

// All returns the templates that were built here, and then those that were imported.
func All(h home.Home) ([]*Template, error) {
	built, err := List(h)
	if err != nil {
		return nil, err
	}
	imported, err := list(filepath.Join(h.Templates(), importedName))
	return append(built, imported...), err
}

// Paths leads from the name of each of the template's files to where it is.
func (t *Template) Paths() map[string]string {
	paths := map[string]string{manifestFile: t.path(manifestFile)}
	for _, name := range files {
		paths[name] = t.path(name)
	}
	return paths
}

// Unpacked checks that a folder from a bundle is the template of a machine. It
// believes the folder only as far as the machine's TemplateID covers it.
func Unpacked(dir string, machine evidence.Machine) (*Template, error) {
	var claimed Template
	if err := evidence.ReadJSON(filepath.Join(dir, manifestFile), format, &claimed); err != nil {
		return nil, err
	}
	t := &Template{
		Format: format, Name: importedName, ID: machine.TemplateID, Created: time.Now().UTC(), Imported: true,
		Shape: shapeOf(machine), VMM: machine.VMM, GuestKernel: machine.GuestKernel, Files: claimed.Files, Config: claimed.Config, Dir: dir,
	}
	if err := t.verify(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if t.Paths()[entry.Name()] == "" {
			return nil, fmt.Errorf("%s is no part of a template", t.path(entry.Name()))
		}
	}
	return t, err
}

func shapeOf(machine evidence.Machine) Shape {
	return Shape{CPUs: machine.CPUs, Memory: machine.Memory, Disk: machine.Disk}
}

// fits refuses a machine that no scenario could ask for, or that is not of its files' size.
func (t *Template) fits() error {
	machine := fmt.Sprintf("a machine with %d CPUs, %d bytes of RAM and %d of disk", t.CPUs, t.Memory, t.Disk)
	if most := ShapeFor(scenarios.LargestMachine()); t.CPUs < 1 || t.CPUs > most.CPUs || t.Memory > most.Memory || t.Disk > most.Disk {
		return fmt.Errorf("no scenario can ask for %s", machine)
	}
	for name, size := range map[string]int64{memoryFile: t.Memory, diskFile: t.Disk} {
		if info, err := os.Stat(t.path(name)); err != nil {
			return err
		} else if info.Size() != size {
			return fmt.Errorf("%s does not fit the template %s", machine, t.ShortID())
		}
	}
	return nil
}

// Adopt moves Unpacked templates into a home on the same file system, unless that
// has them whole already. It calls use while nothing can remove them.
func Adopt(ctx context.Context, h home.Home, all []*Template, use func() error) error {
	lock, err := home.Lock(ctx, h.Templates(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	for _, t := range all {
		if err := t.moveInto(h); err != nil {
			return err
		}
	}
	return use()
}

func (t *Template) moveInto(h home.Home) error {
	if _, err := Of(t.Machine(), h); err == nil {
		return nil
	}
	errs := []error{evidence.WriteJSON(t.path(manifestFile), t)}
	for _, name := range files {
		errs = append(errs, evidence.Protect(t.path(name)))
	}
	// verify has shown the id to be a hash.
	final := filepath.Join(h.Templates(), importedName, t.ID)
	if err := errors.Join(append(errs, os.MkdirAll(filepath.Dir(final), 0o755), os.RemoveAll(final))...); err != nil {
		return err
	}
	if err := os.Rename(t.Dir, final); err != nil {
		return err
	}
	t.Dir = final
	return nil
}
