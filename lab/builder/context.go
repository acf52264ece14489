//go:build linux

package builder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"amberlab/lab/image/oci"
	"amberlab/lab/image/rootfs"
)

const ignoreFile = ".dockerignore"

// Context is where a Dockerfile's files come from. The zero Context has none.
type Context struct {
	// Dir is a folder of the host's. A link in it is copied as a link, and leads only to its own files.
	Dir string
	// Archive is instead a tar, which may be compressed.
	Archive []byte
	// Ignore, unless empty, takes the place of its .dockerignore.
	Ignore string
}

func (b *build) readContext(c Context) (tree *rootfs.Node, err error) {
	defer func() {
		if err != nil {
			err = mistakef("read the context: %w", err)
		}
	}()
	if c.Dir != "" {
		return readFolder(b.ctx, c)
	}
	if tree, err = b.readTar(bytes.NewReader(c.Archive)); err != nil {
		return nil, err
	}
	// As from a folder, the files are root's.
	_ = tree.Walk(func(_ string, n *rootfs.Node) error {
		n.UID, n.GID = 0, 0
		return nil
	})
	if c.Ignore == "" {
		if c.Ignore, err = tree.ReadFile(ignoreFile); err != nil {
			return nil, err
		}
	}
	ignored, err := matcherOf(c.Ignore)
	if err != nil {
		return nil, err
	}
	return tree, prune(b.ctx, tree, "", ignored)
}

// readTar keeps the content in the build's own folder.
func (b *build) readTar(from io.Reader) (*rootfs.Node, error) {
	plain, err := oci.Decompress(untilDone{b.ctx, from})
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	d, err := b.cache.receive(plain)
	if err != nil {
		return nil, err
	}
	tree := rootfs.Folder()
	return tree, tree.ApplyWithin(b.ctx, d.path, &b.memory)
}

func matcherOf(text string) (*patternmatcher.PatternMatcher, error) {
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignoreFile, err)
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignoreFile, err)
	}
	return matcher, nil
}

// prune keeps a folder that is left out only for the sake of what an exception brings back.
func prune(ctx context.Context, folder *rootfs.Node, prefix string, ignored *patternmatcher.PatternMatcher) error {
	for name, child := range folder.Children {
		// Every name is tried against every pattern, and a client chooses both.
		if err := context.Cause(ctx); err != nil {
			return err
		}
		left, err := ignored.MatchesOrParentMatches(prefix + name)
		if err == nil {
			err = prune(ctx, child, prefix+name+"/", ignored)
		}
		if err != nil {
			return err
		} else if left && len(child.Children) == 0 {
			delete(folder.Children, name)
		}
	}
	return nil
}

func readFolder(ctx context.Context, c Context) (*rootfs.Node, error) {
	root, err := os.OpenRoot(c.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if c.Ignore == "" {
		text, err := root.ReadFile(ignoreFile)
		if c.Ignore = string(text); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	ignored, err := matcherOf(c.Ignore)
	if err != nil {
		return nil, err
	}
	tree, count := rootfs.Folder(), 0
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, context.Cause(ctx)); err != nil || name == "." {
			return err
		} else if left, _ := ignored.MatchesOrParentMatches(name); left && entry.IsDir() && !ignored.Exclusions() { // prune reports a bad pattern
			return fs.SkipDir
		} else if count++; count > rootfs.MaxEntries {
			return fmt.Errorf("it has more than %d files (leave some out in %s)", rootfs.MaxEntries, ignoreFile)
		}
		node, err := hostNode(root, c.Dir, name)
		if err != nil || node == nil {
			return err
		}
		return tree.Put(name, node)
	})
	if err != nil {
		return nil, err
	}
	return tree, prune(ctx, tree, "", ignored)
}

// hostNode returns nil for a device, a pipe or a socket.
func hostNode(root *os.Root, dir, name string) (*rootfs.Node, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return nil, err
	}
	node := &rootfs.Node{Mode: info.Mode(), Time: info.ModTime().Unix()}
	switch info.Mode().Type() {
	case fs.ModeDir:
		node.Children = map[string]*rootfs.Node{}
	case fs.ModeSymlink:
		node.Target, err = root.Readlink(name)
	case 0:
		node.Size, node.Open = info.Size(), func() (io.ReadCloser, error) { return openUnchanged(dir, name, info) }
	default:
		return nil, nil
	}
	return node, err
}

// openUnchanged keeps a link that was put there since from leading root elsewhere, and a
// later change from being cached under the earlier content's key.
func openUnchanged(dir, name string, was fs.FileInfo) (io.ReadCloser, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if is, err := file.Stat(); err != nil || !os.SameFile(was, is) || !is.ModTime().Equal(was.ModTime()) {
		return nil, errors.Join(fmt.Errorf("%s changed during the build (build again)", filepath.Join(dir, name)), file.Close())
	}
	return file, nil
}
