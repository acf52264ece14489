//go:build linux

// Package image builds the files that a guest boots from: Debian's kernel and
// modules, and a root disk. Building one needs the network; nothing after does.
//
// A built-in image is cached under the hash of its recipe. The users' own, which
// package builder makes, go by their names. No image's files ever change.
package image

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"amberlab/lab/home"
	"amberlab/lab/progress"
	"amberlab/replay/evidence"
	"amberlab/vmm/sparse"
)

// Steps is how many steps Ensure reports.
const Steps = 3

const (
	format       = 1
	manifestFile = "image.json"
	kernelFile   = "kernel"
	rootFile     = "root"
	modulesDir   = "modules"
)

// ErrNotBuilt says that Ensure has not been run for this recipe.
var ErrNotBuilt = errors.New("the image is not built")

// Image is a built image.
type Image struct {
	Format        int    `json:"format"`
	KernelRelease string `json:"kernel_release"`
	// KernelHash and RootHash are sparse.Hash of those files.
	KernelHash string `json:"kernel_hash"`
	RootHash   string `json:"root_hash"`

	Name string `json:"-"`
	Dir  string `json:"-"`
	// Custom is nil for a built-in image.
	Custom *Custom `json:"-"`

	root string
}

// Kernel is the path of the uncompressed ELF kernel.
func (i *Image) Kernel() string { return filepath.Join(i.Dir, kernelFile) }

// RootDisk is the path of the ext4 root disk.
func (i *Image) RootDisk() string { return cmp.Or(i.root, filepath.Join(i.Dir, rootFile)) }

// Find returns the base image, or ErrNotBuilt.
func Find(h home.Home) (*Image, error) { return FindNamed(h, Base) }

// FindNamed returns an image, ErrNotBuilt or ErrUnknown.
func FindNamed(h home.Home, name string) (*Image, error) {
	r, err := recipeFor(name)
	if err != nil {
		return findCustom(h, name)
	}
	i := &Image{Name: name, Dir: r.dir(h)}
	err = evidence.ReadJSON(filepath.Join(i.Dir, manifestFile), format, i)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotBuilt
	}
	return i, err
}

// Ensure builds a built-in image unless it is there, or with refresh in any case.
func Ensure(ctx context.Context, h home.Home, name string, refresh bool, steps *progress.Steps) (*Image, error) {
	r, err := recipeFor(name)
	if err != nil {
		return nil, err
	}
	lock, err := home.Lock(ctx, h.Images(), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	names := [Steps]string{"Install Debian " + Suite + " for the guest", "Unpack the guest's kernel", "Make the guest's root disk"}
	if i, err := FindNamed(h, name); !refresh && !errors.Is(err, ErrNotBuilt) {
		for _, step := range names {
			steps.Skip(step, "cached")
		}
		return i, err
	}
	if err := h.Need(r.space, "building the guest image"); err != nil {
		return nil, err
	}
	work, err := h.NewScratch(ctx, "image")
	if err != nil {
		return nil, err
	}
	defer work.Close()
	tree, i := filepath.Join(work.Dir, "tree"), &Image{Format: format, Dir: filepath.Join(work.Dir, "image")}
	for n, step := range [Steps]func() error{
		func() error { return errors.Join(os.Mkdir(i.Dir, 0o755), bootstrap(ctx, tree, r.packages)) },
		func() error { return i.unpackKernel(ctx, tree, filepath.Join(work.Dir, "kernel")) },
		func() error { return errors.Join(makeRootDisk(ctx, tree, i.RootDisk()), i.seal()) },
	} {
		if err := steps.Do(names[n], step); err != nil {
			return nil, err
		}
	}
	// Templates hold their own links to an old image's files.
	if err := errors.Join(os.RemoveAll(r.dir(h)), os.Rename(i.Dir, r.dir(h))); err != nil {
		return nil, err
	}
	return FindNamed(h, name)
}

func (i *Image) seal() error {
	var errs [2]error
	i.KernelHash, errs[0] = sparse.Hash(i.Kernel())
	i.RootHash, errs[1] = sparse.Hash(i.RootDisk())
	if err := errors.Join(errs[0], errs[1], evidence.Protect(i.Kernel()), evidence.Protect(i.RootDisk())); err != nil {
		return err
	}
	return evidence.WriteJSON(filepath.Join(i.Dir, manifestFile), i)
}
