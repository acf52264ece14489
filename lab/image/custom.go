//go:build linux

package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/envd/layer"
	"amberlab/lab/home"
	"amberlab/lab/image/rootfs"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm/sparse"
)

const customFormat = 1

// ErrUnknown says that no image has a name.
var ErrUnknown = errors.New("there is no template")

// Description is what users are told of an image.
type Description struct {
	Name string `json:"name"`
	// Source says what it was built from, and Owner which API key's holder asked for that.
	Source  string    `json:"source"`
	Owner   string    `json:"owner,omitempty"`
	Created time.Time `json:"created"`
	// Size is that of its root disk.
	Size   int64  `json:"size"`
	Config Config `json:"config"`
}

// Custom is an image of the user's own. It boots base's kernel.
type Custom struct {
	Format int `json:"format"`
	Description
	// Files stands for all that went into its root disk, which RootHash names.
	Files    string `json:"files"`
	RootHash string `json:"root_hash"`
	// FromBuiltin says that it descends from base or toolbox. Its Config then has
	// their user and folder, unless StatedUser and StatedWorkdir have others.
	FromBuiltin   bool   `json:"from_builtin,omitempty"`
	StatedUser    string `json:"stated_user,omitempty"`
	StatedWorkdir string `json:"stated_workdir,omitempty"`
}

// CustomDir holds the users' images, and all that is cached to build them.
func CustomDir(h home.Home) string { return filepath.Join(string(h), "custom") }

func namesDir(h home.Home) string { return filepath.Join(CustomDir(h), "names") }

// Disks go by their hashes, so that replacing an image is the renaming of one file.
func disksDir(h home.Home) string { return filepath.Join(CustomDir(h), "disks") }

func manifestOf(h home.Home, name string) string { return filepath.Join(namesDir(h), name+".json") }

// IsBuiltin reports whether name is base or toolbox.
func IsBuiltin(name string) bool {
	_, err := recipeFor(name)
	return err == nil
}

// CheckName fails unless an image of the user's may have the name.
func CheckName(name string) error {
	if !scenarios.IsTemplateName(name) {
		return fmt.Errorf("%.100q cannot be a template's name (use up to 64 letters, digits, dots, hyphens and underscores)", name)
	} else if IsBuiltin(name) || name == "imported" || name == "scratch" {
		return fmt.Errorf("the name %s is the lab's own (choose another)", name)
	}
	return nil
}

// FindCustom returns the user's image of a name, or ErrUnknown.
func FindCustom(h home.Home, name string) (*Custom, error) {
	c, err := &Custom{}, fs.ErrNotExist
	if CheckName(name) == nil {
		err = evidence.ReadJSON(manifestOf(h, name), customFormat, c)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w %.100q (use base, toolbox or one that `amberlab template list` shows, or build it with `amberlab template build`)", ErrUnknown, name)
	}
	return c, err
}

func findCustom(h home.Home, name string) (*Image, error) {
	c, err := FindCustom(h, name)
	if err != nil {
		return nil, err
	}
	return c.on(h, c.RootDisk(h))
}

// RootDisk is the path of its root disk in a home that has it.
func (c *Custom) RootDisk(h home.Home) string { return filepath.Join(disksDir(h), c.RootHash) }

func (c *Custom) on(h home.Home, disk string) (*Image, error) {
	i, err := Find(h)
	if err != nil {
		return nil, err
	}
	i.Name, i.Custom, i.RootHash, i.root = c.Name, c, c.RootHash, disk
	return i, nil
}

// Config is nil for a built-in image.
func (i *Image) Config() *Config {
	if i.Custom == nil {
		return nil
	}
	return &i.Custom.Config
}

// Describe is for any image.
func (i *Image) Describe() (Description, error) {
	if i.Custom != nil {
		return i.Custom.Description, nil
	}
	info, err := os.Stat(i.RootDisk())
	if err != nil {
		return Description{}, err
	}
	return Description{Name: i.Name, Source: "built in", Created: info.ModTime().UTC(), Size: info.Size(), Config: builtinConfig}, nil
}

// Customs returns the users' images, by name.
func Customs(h home.Home) (all []*Custom, err error) {
	entries, err := os.ReadDir(namesDir(h))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			if c, err := FindCustom(h, name); err == nil {
				all = append(all, c)
			} else if !errors.Is(err, ErrUnknown) {
				return nil, err
			}
		}
	}
	return all, err
}

// DescribeAll returns the built-in images that are built, and then the users'.
func DescribeAll(h home.Home) ([]Description, error) {
	all := []Description{}
	for _, r := range recipes {
		i, err := FindNamed(h, r.name)
		if errors.Is(err, ErrNotBuilt) {
			continue
		} else if err != nil {
			return nil, err
		}
		described, err := i.Describe()
		if err != nil {
			return nil, err
		}
		all = append(all, described)
	}
	customs, err := Customs(h)
	for _, c := range customs {
		all = append(all, c.Description)
	}
	return all, err
}

// WriteRootDisk makes a new disk of a tree. It unpacks the tree beside the disk for a
// while, so only root may be able to enter that folder.
func WriteRootDisk(ctx context.Context, tree *rootfs.Node, path string) error {
	dir := path + ".tree"
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	r, w := io.Pipe()
	defer context.AfterFunc(ctx, func() { r.CloseWithError(context.Cause(ctx)) })()
	go func() { w.CloseWithError(rootfs.WriteChanges(w, rootfs.Folder(), tree)) }()
	err := errors.Join(os.Chmod(dir, 0o755), layer.Extract(dir, r))
	if _ = r.Close(); err != nil {
		return err
	}
	return makeRootDisk(ctx, dir, path)
}

// Draft returns c as an image that has not been given its name. If no image has the
// same Files, it calls write, which is to make the root disk at a path in scratch.
func (c *Custom) Draft(h home.Home, scratch string, write func(path string) error) (*Image, error) {
	all, err := Customs(h)
	if err != nil {
		return nil, err
	}
	disk := filepath.Join(scratch, "new-root")
	if i := slices.IndexFunc(all, func(o *Custom) bool { return o.Files == c.Files }); i >= 0 && os.Link(filepath.Join(disksDir(h), all[i].RootHash), disk) == nil {
		c.RootHash = all[i].RootHash
	} else if err := write(disk); err != nil {
		return nil, err
	} else if c.RootHash, err = sparse.Hash(disk); err != nil {
		return nil, err
	}
	info, err := os.Stat(disk)
	if err := errors.Join(err, evidence.Protect(disk)); err != nil {
		return nil, err
	}
	c.Format, c.Size = customFormat, info.Size()
	return c.on(h, disk)
}

// Save gives a Draft its name, in place of any other image, unless may refuses that. It gets the images that there are.
func (i *Image) Save(ctx context.Context, h home.Home, may func([]*Custom) error) error {
	if err := errors.Join(os.MkdirAll(namesDir(h), 0o700), os.MkdirAll(disksDir(h), 0o700)); err != nil {
		return err
	}
	return changeCustoms(ctx, h, may, func() error {
		final := filepath.Join(disksDir(h), i.RootHash)
		if err := os.Rename(i.root, final); err != nil {
			return err
		}
		i.root = final
		return evidence.WriteJSON(manifestOf(h, i.Name), i.Custom)
	})
}

// RemoveCustom removes an image. The templates that were made of it have their own links to its disk.
func RemoveCustom(ctx context.Context, h home.Home, name string) error {
	if _, err := FindCustom(h, name); err != nil {
		return err
	}
	return changeCustoms(ctx, h, func([]*Custom) error { return nil }, func() error { return os.Remove(manifestOf(h, name)) })
}

// changeCustoms then removes the disks that no image has.
func changeCustoms(ctx context.Context, h home.Home, may func([]*Custom) error, change func() error) error {
	lock, err := home.Lock(ctx, namesDir(h), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	all, err := Customs(h)
	if err == nil {
		err = may(all)
	}
	if err == nil {
		err = change()
	}
	if err == nil {
		all, err = Customs(h)
	}
	if err != nil {
		return err
	}
	disks, err := os.ReadDir(disksDir(h))
	for _, disk := range disks {
		if !slices.ContainsFunc(all, func(c *Custom) bool { return c.RootHash == disk.Name() }) {
			err = errors.Join(err, os.Remove(filepath.Join(disksDir(h), disk.Name())))
		}
	}
	return err
}
