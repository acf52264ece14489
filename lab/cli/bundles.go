package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"amberlab/lab/home"
	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
)

const (
	identityVariable = "AMBERLAB_IDENTITY"
	limitVariable    = "AMBERLAB_BUNDLE_LIMIT"
)

// bundles unpacks bundles into temporary folders, and removes them at close.
type bundles struct {
	identity string
	opened   []*openBundle
	scratch  []string
}

type openBundle struct {
	*bundle.Contents
	path string
}

func (b *bundles) addFlag(root *cobra.Command) {
	root.PersistentFlags().StringVar(&b.identity, "identity", "", "decrypt bundles with the age or SSH private key in `FILE` (default: $"+identityVariable+")")
}

// tempDir makes a private folder that lasts as long as the command.
func (b *bundles) tempDir() (string, error) {
	surviveClosedPipes() // or `| head` would leave decrypted evidence behind
	dir, err := os.MkdirTemp("", "amberlab-")
	if err != nil {
		return "", errors.New(err.Error() + " (set TMPDIR to a folder that can be written)") // not wrapped: root is no remedy
	}
	b.scratch = append(b.scratch, dir)
	return dir, nil
}

func (b *bundles) open(ctx context.Context, path string, runOnly bool) (*openBundle, error) {
	dir, err := b.tempDir()
	if err != nil {
		return nil, err
	}
	contents, err := b.unpack(ctx, path, dir, runOnly)
	if err != nil {
		return nil, err
	}
	b.opened = append(b.opened, &openBundle{contents, path})
	return b.opened[len(b.opened)-1], nil
}

func (b *bundles) unpack(ctx context.Context, path, dir string, runOnly bool) (_ *bundle.Contents, err error) {
	o := bundle.Options{RunOnly: runOnly}
	if name := cmp.Or(b.identity, os.Getenv(identityVariable)); name != "" {
		if o.Identities, err = bundle.ReadIdentities(name); err != nil {
			return nil, badInputf("read the identity: %w", err)
		}
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var remedy string
	if o.Limit, remedy, err = unpackLimit(info.Size(), dir); err != nil {
		return nil, err
	}
	contents, err := bundle.Unpack(ctx, file, dir, o)
	switch {
	case err == nil:
		return contents, nil
	case errors.Is(err, bundle.ErrEncrypted):
		return nil, badInputf("open the bundle %s: %w (give the file of its private key with --identity, or in $%s)", path, err, identityVariable)
	case errors.Is(err, bundle.ErrNotBundle):
		return nil, badInputf("open %s: %w", path, err)
	case errors.Is(err, bundle.ErrTooLarge):
		return nil, fmt.Errorf("open the bundle %s: %w of %s (%s)", path, err, humanize.IBytes(uint64(o.Limit)), remedy)
	}
	return nil, fmt.Errorf("open the bundle %s: %w (if it was damaged on its way, get another copy)", path, err)
}

func unpackLimit(size int64, dir string) (limit int64, remedy string, err error) {
	limit, remedy = bundle.Limit(size), "if you trust it, set "+limitVariable+" to a larger size"
	if text := os.Getenv(limitVariable); text != "" {
		asked, err := humanize.ParseBytes(text)
		if err != nil || asked > math.MaxInt64 {
			return 0, "", badInputf("$%s is %q, which is no size (write it as in 20GiB)", limitVariable, text)
		}
		limit = int64(asked)
	}
	free, err := evidence.Room(dir)
	if free < limit {
		limit, remedy = free, "that is the room in "+dir+": free some, or set TMPDIR or "+home.Variable+" to a larger disk"
	}
	return limit, remedy, err
}

// shown returns the path to show for a run's evidence: its bundle's, if it came in one.
func (b *bundles) shown(folder string) string {
	for _, o := range b.opened {
		if string(o.Run) == folder {
			return o.path
		}
	}
	return folder
}

func (b *bundles) close() {
	for _, dir := range b.scratch {
		_ = os.RemoveAll(dir) // the command's result is out already
	}
}
