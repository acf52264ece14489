package store

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/replay/bundle"
)

const rootDisk = "root"

func imageKey(c *image.Custom) string { return "images/" + c.RootHash + bundle.Extension(false) }

// SendImage stores the root disk of an image of the user's own. A worker makes its
// template from that, since a saved machine suits only one VMM and kind of CPU.
func (b *Bucket) SendImage(ctx context.Context, h home.Home, c *image.Custom) error {
	return b.sendOnce(ctx, imageKey(c), func(to io.Writer) error {
		return bundle.WriteFolder(ctx, to, map[string]string{rootDisk: c.RootDisk(h)})
	})
}

// FetchImage adds an image to the home under c's name, unless it is there.
func (b *Bucket) FetchImage(ctx context.Context, h home.Home, c image.Custom) error {
	want := c.RootHash
	if kept, err := image.FindCustom(h, c.Name); err == nil && kept.RootHash == want {
		return nil
	}
	// A disk that was built here from the same files is still another disk.
	c.Files, c.Owner = "fetched "+want, ""
	return b.fetchFolder(ctx, h, imageKey(&c), func(dir string) error {
		draft, err := c.Draft(h, filepath.Dir(dir), func(path string) error { return os.Rename(filepath.Join(dir, rootDisk), path) })
		if err != nil {
			return err
		} else if c.RootHash != want {
			return fmt.Errorf("it is not the disk of %s (remove it from the store, and start the campaign again)", c.Name)
		}
		return draft.Save(ctx, h, func([]*image.Custom) error { return nil })
	})
}
