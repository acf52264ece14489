package rootfs

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"amberlab/envd/layer"
)

const (
	// MaxEntries bounds the files and folders of a tree, and so the memory that it takes.
	MaxEntries = 2_000_000
	// maxXattrs leaves room in the one block that ext4 has for a file's.
	maxXattrs = 2048
	// MaxMemory is for the entries of all the layers that one build applies, at entryCost each and their text.
	MaxMemory = 1 << 30
	entryCost = 256
)

// Sanitise copies a hostile tar stream as a plain one that Apply can take, with no
// device and no attribute that is not an image's to set. It writes at most limit bytes.
func Sanitise(to io.Writer, from io.Reader, limit int64) error {
	buffered := bufio.NewWriterSize(to, 256<<10)
	in, out := tar.NewReader(from), tar.NewWriter(buffered)
	room, text := limit, 0
	for count := 0; ; count++ {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(out.Close(), buffered.Flush())
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("read it as a tar: %w", err)
		}
		plain, weight, err := plainHeader(h)
		if err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
		if text += weight; count >= MaxEntries || text > MaxMemory {
			return fmt.Errorf("it has more than %d entries, or %s of names", MaxEntries, humanize.IBytes(MaxMemory))
		} else if plain == nil {
			continue
		}
		// This is checked before any content, since a sparse file is as large as it likes.
		if room -= 2048 + int64(weight); plain.Size > room {
			return fmt.Errorf("it unpacks to more than the %s that there is room for", humanize.IBytes(uint64(max(limit, 0))))
		}
		room -= plain.Size
		if err := out.WriteHeader(plain); err != nil {
			return err
		}
		if _, err := io.CopyN(out, in, plain.Size); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

// plainHeader returns nil for an entry that says nothing, and the length of the entry's text.
func plainHeader(h *tar.Header) (plain *tar.Header, weight int, err error) {
	plain = &tar.Header{Typeflag: h.Typeflag, Mode: h.Mode & 0o7777, Uid: h.Uid, Gid: h.Gid, ModTime: time.Unix(min(max(h.ModTime.Unix(), 0), math.MaxInt32), 0)}
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil, 0, nil
	} else if plain.Name, err = inside(h.Name); err != nil || plain.Name == "." {
		return nil, 0, err // the top is always root's, and open to all
	} else if min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32 {
		return nil, 0, errors.New("its owner is out of range")
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		plain.Typeflag, plain.Size = tar.TypeReg, h.Size
	case tar.TypeLink:
		plain.Linkname, err = inside(h.Linkname)
	case tar.TypeSymlink:
		if plain.Linkname = h.Linkname; h.Linkname == "" || len(h.Linkname) > maxPath || strings.Contains(h.Linkname, "\x00") {
			err = errors.New("its target is empty or too long")
		}
	case tar.TypeChar, tar.TypeBlock:
		// The guest has a /dev of its own. What the device would have replaced is still gone.
		return layer.Removal(plain.Name), len(plain.Name), nil
	case tar.TypeDir, tar.TypeFifo:
	default:
		err = fmt.Errorf("it has the unknown type %q", h.Typeflag)
	}
	for record, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, layer.XattrRecord); ok && layer.Keeps(name) {
			if plain.PAXRecords == nil {
				plain.PAXRecords = map[string]string{}
			}
			if plain.PAXRecords[record], weight = value, weight+len(record)+len(value)+16; weight > maxXattrs {
				err = errors.New("its extended attributes are too large")
			}
		}
	}
	return plain, weight + len(plain.Name) + len(plain.Linkname), err
}

func inside(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case clean == ".." || strings.HasPrefix(clean, "../"):
		return "", errors.New("it leads out of the image")
	case len(clean) > maxPath || strings.Contains(clean, "\x00"):
		return "", errors.New("its path is too long")
	}
	return clean, nil
}

// Apply makes the changes of a file that Sanitise wrote. The file must outlast the tree.
func (n *Node) Apply(ctx context.Context, layerFile string) error {
	return n.ApplyWithin(ctx, layerFile, new(int64(MaxMemory)))
}

// ApplyWithin is Apply that takes the memory of its entries out of room, and fails once that is spent.
func (n *Node) ApplyWithin(ctx context.Context, layerFile string, room *int64) error {
	file, err := os.Open(layerFile)
	if err != nil {
		return err
	}
	defer file.Close()
	_, entries := n.Weigh()
	a := &applier{top: n, own: map[place]bool{}, swept: map[*Node]bool{}, entries: entries, room: room}
	for in := tar.NewReader(file); ; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read %s: %w", layerFile, err)
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		node := nodeOf(h)
		if h.Typeflag == tar.TypeReg {
			node.Open = section(layerFile, offset, h.Size)
		}
		if err := a.add(h, node); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

func nodeOf(h *tar.Header) *Node {
	node := &Node{Mode: h.FileInfo().Mode(), UID: h.Uid, GID: h.Gid, Time: h.ModTime.Unix(), Target: h.Linkname, Size: h.Size}
	for record, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, layer.XattrRecord); ok {
			if node.Xattrs == nil {
				node.Xattrs = map[string]string{}
			}
			node.Xattrs[name] = value
		}
	}
	return node
}

type readCloser struct {
	io.Reader
	io.Closer
}

func section(name string, offset, size int64) func() (io.ReadCloser, error) {
	return func() (io.ReadCloser, error) {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		return readCloser{io.NewSectionReader(file, offset, size), file}, nil
	}
}

type place struct {
	folder *Node
	name   string
}

type applier struct {
	top *Node
	// own is what this layer has added or passed through. Whiteouts hide only the layers below, wherever they stand.
	own map[place]bool
	// swept has the folders in which nothing of the layers below is left, however deep.
	swept   map[*Node]bool
	entries int
	room    *int64
}

func (a *applier) add(h *tar.Header, node *Node) error {
	// The parts of the name and the target keep the whole of the header's text alive.
	cost := entryCost + len(h.Name) + len(h.Linkname)
	for xattr, value := range node.Xattrs {
		cost += entryCost + len(xattr) + len(value)
	}
	if *a.room -= int64(cost); *a.room < 0 {
		return errors.New("the build's layers have more files and names than it has memory for")
	}
	name := path.Base(h.Name)
	names, err := a.top.resolve(h.Name, false)
	gone, whiteout := strings.CutPrefix(name, layer.Whiteout)
	switch {
	case whiteout && name != layer.Opaque && (err != nil || !a.top.at(names[:len(names)-1]).IsDir()):
		return nil // its folder has gone already
	case err != nil:
		return err
	case strings.Contains("/"+path.Join(names[:len(names)-1]...), "/"+layer.Whiteout):
		return nil // the bookkeeping of AUFS
	}
	folder := a.top
	for _, step := range names[:len(names)-1] {
		if a.own[place{folder, step}] = true; folder.Children[step] == nil {
			folder.Children[step], a.entries = Folder(), a.entries+1
			*a.room -= 2 * entryCost
		}
		folder = folder.Children[step]
	}
	old := folder.Children[name]
	switch {
	case name == layer.Opaque:
		a.sweep(folder)
		return nil
	case whiteout:
		a.hide(folder, gone)
		return nil
	case h.Typeflag == tar.TypeLink:
		if node = a.top.Lstat(h.Linkname); node == nil || node.IsDir() {
			return fmt.Errorf("it is a hard link to %.200q, which is no file of the image", h.Linkname)
		}
	case node.IsDir() && old.IsDir():
		node.Children = old.Children
		*old, node = *node, old
	case node.IsDir():
		node.Children = map[string]*Node{}
	}
	if folder.Children[name], a.own[place{folder, name}] = node, true; old == nil {
		a.entries++
	}
	if a.entries > MaxEntries {
		return fmt.Errorf("the image has more than %d files", MaxEntries)
	}
	return nil
}

func (a *applier) hide(folder *Node, name string) {
	if child := folder.Children[name]; !a.own[place{folder, name}] {
		delete(folder.Children, name)
	} else if child.IsDir() {
		a.sweep(child)
	}
}

// sweep goes through a folder only once, or a layer could repeat a whiteout for each of its files.
func (a *applier) sweep(folder *Node) {
	if a.swept[folder] {
		return
	}
	a.swept[folder] = true
	for _, name := range folder.Names() {
		a.hide(folder, name)
	}
}
