package rootfs

import (
	"archive/tar"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"time"

	"amberlab/envd/layer"
)

// Same reports whether two trees have the very same files, and folders that are alike.
func Same(a, b *Node) bool {
	return a == b || a.IsDir() && b.IsDir() && alike(a, b) && maps.EqualFunc(a.Children, b.Children, Same)
}

func alike(a, b *Node) bool {
	return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && maps.Equal(a.Xattrs, b.Xattrs)
}

// WriteChanges writes the layer that turns one tree into another, for layer.Extract.
func WriteChanges(w io.Writer, from, to *Node) error {
	buffered := bufio.NewWriterSize(w, 256<<10)
	d := &differ{out: tar.NewWriter(buffered), written: map[*Node]string{}}
	d.noteKept("", from, to)
	if err := d.folder("", from, to); err != nil {
		return err
	}
	return errors.Join(d.out.Close(), buffered.Flush())
}

// Digest is a hash of a node and all beneath it, but for their times.
func Digest(n *Node) (string, error) {
	hash, top := sha256.New(), Folder()
	top.Children["top"] = n
	d := &differ{out: tar.NewWriter(hash), written: map[*Node]string{}, timeless: true}
	err := d.folder("", Folder(), top)
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}

type differ struct {
	out *tar.Writer
	// written has a name for each file that the other side has by now.
	written  map[*Node]string
	timeless bool
}

func (d *differ) noteKept(prefix string, from, to *Node) {
	for name, old := range from.Children {
		if now := to.Children[name]; old.IsDir() && now.IsDir() {
			d.noteKept(prefix+name+"/", old, now)
		} else if old == now {
			d.written[now] = prefix + name
		}
	}
}

func (d *differ) folder(prefix string, from, to *Node) error {
	for _, name := range from.Names() {
		if to.Children[name] == nil {
			if err := d.out.WriteHeader(layer.Removal(prefix + name)); err != nil {
				return err
			}
		}
	}
	for _, name := range to.Names() {
		old, now := from.Children[name], to.Children[name]
		if Same(old, now) {
			continue
		}
		// A caller may have a file stand for a folder whose content it does not know.
		if old != nil && !old.IsDir() && now.IsDir() {
			if err := d.out.WriteHeader(layer.Removal(prefix + name)); err != nil {
				return err
			}
		}
		if err := d.write(prefix+name, now); err != nil {
			return fmt.Errorf("%.200q: %w", prefix+name, err)
		}
		if !now.IsDir() {
			continue
		} else if !old.IsDir() {
			old = Folder()
		}
		if err := d.folder(prefix+name+"/", old, now); err != nil {
			return err
		}
	}
	return nil
}

func (d *differ) write(name string, n *Node) error {
	h := &tar.Header{Name: name, Mode: int64(n.Mode.Perm()), Uid: n.UID, Gid: n.GID, PAXRecords: map[string]string{}}
	for flag, bit := range specialBits {
		if n.Mode&flag != 0 {
			h.Mode |= bit
		}
	}
	if !d.timeless {
		h.ModTime = time.Unix(n.Time, 0)
	}
	for xattr, value := range n.Xattrs {
		h.PAXRecords[layer.XattrRecord+xattr] = value
	}
	switch {
	case n.IsDir():
		h.Typeflag = tar.TypeDir
	case n.IsLink():
		h.Typeflag, h.Linkname = tar.TypeSymlink, n.Target
	case d.written[n] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, d.written[n]
	case n.Mode&fs.ModeNamedPipe != 0:
		h.Typeflag = tar.TypeFifo
	default:
		h.Typeflag, h.Size, d.written[n] = tar.TypeReg, n.Size, name
	}
	if err := d.out.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	content, err := n.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.CopyN(d.out, content, n.Size)
	return err
}

var specialBits = map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000}

// Permissions turns the bits that chmod takes into those of a Mode.
func Permissions(bits int64) fs.FileMode {
	mode := fs.FileMode(bits & 0o777)
	for flag, bit := range specialBits {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}
