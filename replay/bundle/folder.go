package bundle

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// WriteFolder packs files as a bundle does a template's, for one that travels
// without a run. The map leads from each file's name to where it is now.
func WriteFolder(ctx context.Context, to io.Writer, files map[string]string) error {
	compressed, err := zstd.NewWriter(to)
	if err != nil {
		return err
	}
	w := writer{ctx, tar.NewWriter(compressed)}
	if err = w.addAll("", files, w.addExtents); err == nil {
		err = w.Close()
	}
	return errors.Join(err, compressed.Close())
}

// UnpackFolder undoes WriteFolder in an empty folder, as warily as Unpack does.
func UnpackFolder(ctx context.Context, from io.Reader, dir string, limit int64) error {
	expanded, err := zstd.NewReader(from, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer expanded.Close()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{from: interruptible{ctx, expanded}, room: limit, root: root, folders: map[string]bool{".": true}}
	for archive := tar.NewReader(u); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return u.rest()
		} else if err != nil {
			return err
		}
		name, packed := strings.CutSuffix(entry.Name, extentsSuffix)
		if !packed || entry.Typeflag != tar.TypeReg || !fs.ValidPath(name) || len(name) > maxName || isSparse(entry) {
			return fmt.Errorf("%.200q is no plain file inside the folder", entry.Name)
		}
		if err = u.count(); err == nil {
			err = u.create(name, func(file *os.File) error { return expand(file, archive) })
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", entry.Name, err)
		}
	}
}
