//go:build linux

package builder

import (
	"context"
	"errors"
	"testing"

	"amberlab/lab/image/rootfs"
)

func TestPatternsEndWithTheBuild(t *testing.T) {
	tree := rootfs.Folder()
	tree.Children["a"] = rootfs.File(0o644, "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, matching := match(ctx, tree, "*")
	_, excluding := without(ctx, piece{"/", tree}, []string{"b"})
	_, reading := readFolder(ctx, Context{Dir: t.TempDir()})
	for what, err := range map[string]error{"a source": matching, "an exclusion": excluding, "a folder": reading} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s gives %v", what, err)
		}
	}
}
