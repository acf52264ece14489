//go:build linux

package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/image/rootfs"
	"amberlab/lab/progress"
	"amberlab/lab/template"
	"amberlab/vmm/sparse"
)

// Built is an image, with the templates that were asked for.
type Built struct {
	*image.Custom
	Variants []*template.Template
}

func (b *build) mayName(name string) error {
	if b.May == nil {
		return nil
	}
	others, err := image.Customs(b.Home)
	if err != nil {
		return err
	}
	return b.May(name, others)
}

func (b *build) save(s *stage, r Request) (*Built, error) {
	config, err := s.finalConfig()
	if err != nil {
		return nil, err
	}
	if config.Service = r.Service; config.Ready != "" {
		config.ReadyWithin = cmp.Or(config.ReadyWithin, defaultReadyWithin)
	}
	c := &image.Custom{Files: s.key, FromBuiltin: s.fromBuiltin, StatedUser: s.config.User, StatedWorkdir: s.config.Workdir, Description: image.Description{
		// With the owner in it, one key's name for a thing is never another's to replace or remove.
		Name:   cmp.Or(r.Name, drawnPrefix+keyOf(s.key, config, b.Owner)[:12]),
		Source: fmt.Sprintf("%.200s", r.source()), Owner: b.Owner, Created: time.Now().UTC(), Config: config,
	}}
	if old, err := image.FindNamed(b.Home, c.Name); err == nil && old.Custom.Files == c.Files && keyOf(old.Config()) == keyOf(&config) {
		variants, err := b.variants(old)
		return &Built{old.Custom, variants}, err
	}
	if err := b.mayName(c.Name); err != nil {
		return nil, err
	}
	draft, err := c.Draft(b.Home, b.work.Dir, func(path string) error { return b.writeFinal(s, path) })
	if err != nil {
		return nil, err
	}
	variants, err := b.variants(draft)
	if err != nil {
		return nil, err
	}
	err = draft.Save(b.ctx, b.Home, func(others []*image.Custom) error {
		if b.May == nil {
			return nil
		}
		return b.May(c.Name, others)
	})
	if err != nil {
		return nil, err
	}
	// Each holds a disk of the image that was replaced. Those that runs still need are left for gc.
	all, _ := template.List(b.Home)
	for _, t := range all {
		if t.Name == c.Name && !t.IsOf(draft) {
			_ = template.Remove(b.ctx, b.Home, t, false)
		}
	}
	return &Built{c, variants}, nil
}

func (b *build) variants(of *image.Image) (all []*template.Template, err error) {
	for _, limits := range b.Variants {
		driver, err := b.driver()
		if err != nil {
			return nil, err
		}
		t, _, err := template.Ensure(b.ctx, b.Home, template.Order{Image: of, Driver: driver, Shape: template.ShapeFor(limits)}, progress.New(b.Log, template.Steps))
		if err != nil {
			return nil, err
		}
		all = append(all, t)
	}
	return all, nil
}

func (b *build) writeFinal(s *stage, path string) error {
	if s.origin != nil && s.key == s.origin.key {
		return sparse.Link(path, s.origin.disk.Name())
	}
	tree, err := bootable(s.tree)
	if err == nil {
		err = readyForTrust(tree)
	}
	if err != nil {
		return Mistake{err}
	}
	return b.writeDisk(tree, path)
}

func (b *build) writeDisk(tree *rootfs.Node, path string) error {
	size, entries := tree.Weigh()
	if size > b.names.MaxSize {
		return mistakef("the image has %d bytes, and the limit is %d (make it smaller, or raise max_size in images.yaml)", size, b.names.MaxSize)
	}
	if err := b.Home.Need(2*(size+int64(entries)*4096)+spare, "making the image's disk"); err != nil {
		return err
	}
	b.logf("Making a root disk of %d files", entries)
	return image.WriteRootDisk(b.ctx, tree, path)
}

// Remove removes the variants that a name or the start of an id picks, and then any
// image of the user's that has the name. It tells removed of each. If there is
// nothing to remove, it returns image.ErrUnknown.
func Remove(ctx context.Context, h home.Home, name string, force bool, removed func(what string)) error {
	matches, err := template.Match(h, name)
	if err != nil {
		return err
	}
	_, unknown := image.FindCustom(h, name)
	for _, t := range matches {
		// A name that is also the start of an id means the name.
		if unknown == nil && t.Name != name {
			continue
		}
		if err := template.Remove(ctx, h, t, force); err != nil {
			return err
		}
		removed(t.Name + " " + t.ShortID())
	}
	if errors.Is(unknown, image.ErrUnknown) && len(matches) > 0 {
		return nil
	}
	if err := image.RemoveCustom(ctx, h, name); err != nil {
		return err
	}
	removed("the image " + name)
	return nil
}
