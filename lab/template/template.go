// Package template builds and keeps templates: machines that were booted once,
// with the sensor loaded, and saved for every run to restore.
//
// A restore cannot change a machine's shape, so there is one variant for each
// VMM and shape, made on demand and without the network. A variant is found by
// its Key, the hash of all that went into it. It is named by its ID, the hash of
// what came out, since two boots never give the same memory and a frozen run is
// stored as its difference from one of them.
package template

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm"
	"amberlab/vmm/sparse"
)

const (
	format       = 1
	manifestFile = "template.json"

	kernelFile = "kernel"
	initrdFile = "initrd"
	rootFile   = "root"
	memoryFile = "memory"
	stateFile  = "state"
	diskFile   = "disk"
)

var files = []string{kernelFile, initrdFile, rootFile, memoryFile, stateFile, diskFile}

// Shape is the size of a machine.
type Shape struct {
	CPUs int `json:"cpus"`
	// Memory is the guest's whole RAM.
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`
}

// ShapeFor returns the machine for a workload's limits. The kernel's tables
// grow with the RAM and the CPUs, and it and envd need room of their own.
func ShapeFor(limits scenarios.Limits) Shape {
	const mib = 1 << 20
	roundUp := func(size int64) int64 { return (size + 2*mib - 1) / (2 * mib) * (2 * mib) }
	memory := limits.Memory + limits.Memory/32 + int64(limits.CPUs)*4*mib + 192*mib
	return Shape{CPUs: limits.CPUs, Memory: roundUp(memory), Disk: roundUp(limits.Disk)}
}

// Space is the disk space that a run needs: its disk and memory, each once as
// the VMM writes it and once in the evidence.
func (s Shape) Space() int64 { return 2 * (s.Disk + s.Memory) }

// Template is one variant.
type Template struct {
	Format  int       `json:"format"`
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Key     string    `json:"key"`
	Created time.Time `json:"created"`
	Shape
	VMM         vmm.Identity `json:"vmm"`
	GuestKernel string       `json:"guest_kernel"`
	// Files has the sparse.Hash of each file, and ID is the hash of that.
	Files map[string]string `json:"files"`

	// Config is nil unless the image is a user's. ID does not cover it.
	Config *image.Config `json:"config,omitempty"`

	// Imported marks one that came in a bundle. It has no Key.
	Imported bool `json:"imported,omitempty"`

	Dir string `json:"-"`
}

func (t *Template) path(name string) string { return filepath.Join(t.Dir, name) }

// ShortID is enough of the ID to name the template.
func (t *Template) ShortID() string { return fmt.Sprintf("%.12s", t.ID) }

// RootDisk returns the path of the read-only disk under the machine's own.
func (t *Template) RootDisk() string { return t.path(rootFile) }

// Snapshot returns the saved machine.
func (t *Template) Snapshot() vmm.Snapshot {
	return vmm.Snapshot{Memory: t.path(memoryFile), State: t.path(stateFile), Disk: t.path(diskFile), WorkingSet: t.path("working-set.json")}
}

// Machine describes a run of the template for its evidence.
func (t *Template) Machine() evidence.Machine {
	return evidence.Machine{TemplateID: t.ID, VMM: t.VMM, GuestKernel: t.GuestKernel, CPUs: t.CPUs, Memory: t.Memory, Disk: t.Disk}
}

// verify checks the template's files against its ID.
func (t *Template) verify() error {
	if hashOf(t.Files) != t.ID {
		return fmt.Errorf("%s does not match the template's id", t.path(manifestFile))
	}
	for _, name := range files {
		hash, err := sparse.Hash(t.path(name))
		if err != nil {
			return err
		}
		if hash != t.Files[name] {
			return fmt.Errorf("%s has changed since the template was built (copy it again from a backup)", t.path(name))
		}
	}
	return t.fits()
}

// List returns the templates that were built in a home, oldest first.
func List(h home.Home) ([]*Template, error) { return list(h.Templates()) }

func list(dir string) ([]*Template, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := []*Template{}
	for _, entry := range entries {
		t := &Template{Dir: filepath.Join(dir, entry.Name())}
		if err := evidence.ReadJSON(t.path(manifestFile), format, t); err == nil {
			all = append(all, t)
		} else if entry.IsDir() && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w (remove %s if no frozen run needs it)", err, t.Dir)
		}
	}
	slices.SortFunc(all, func(a, b *Template) int { return a.Created.Compare(b.Created) })
	return all, nil
}

// Of returns the template that a machine was restored from, checked against its id.
func Of(machine evidence.Machine, h home.Home) (*Template, error) {
	all, err := All(h)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(all, func(t *Template) bool { return t.ID == machine.TemplateID })
	if i < 0 {
		return nil, fmt.Errorf("its template %.12s is not in %s (export the run with its template on the host that made it, and import that)", machine.TemplateID, h.Templates())
	}
	t := all[i]
	if t.GuestKernel != machine.GuestKernel && !t.Imported {
		return nil, fmt.Errorf("the snapshot's guest kernel is %q and its template's is %q", machine.GuestKernel, t.GuestKernel)
	}
	// The id covers only the files. The rest is taken from the sealed record.
	t.Shape, t.VMM, t.GuestKernel = shapeOf(machine), machine.VMM, machine.GuestKernel
	return t, t.verify()
}

func find(h home.Home, match func(*Template) bool) (*Template, error) {
	all, err := List(h)
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i], nil
	}
	return nil, err
}

func hashOf(v any) string {
	data, _ := json.Marshal(v) // only of plain values
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
