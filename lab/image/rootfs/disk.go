package rootfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"amberlab/envd/layer"
)

// What ReadDisk needs of ext4's layout, as the kernel's documentation gives it.
const (
	blockSize  = 4096
	rootInode  = 2
	oldInode   = 128 // the part of an inode that ext2 had
	extentsBit = 0x80000
	xattrMagic = 0xea020000
	// knownFeatures are filetype, extents, 64bit, flex_bg, csum_seed and largedir.
	knownFeatures = 0x2 | 0x40 | 0x80 | 0x200 | 0x2000 | 0x4000
)

var (
	u16 = func(b []byte, at int) int64 { return int64(binary.LittleEndian.Uint16(b[at:])) }
	u32 = func(b []byte, at int) int64 { return int64(binary.LittleEndian.Uint32(b[at:])) }

	fileTypes     = map[int64]fs.FileMode{0x8: 0, 0x4: fs.ModeDir, 0xa: fs.ModeSymlink, 0x1: fs.ModeNamedPipe}
	xattrPrefixes = map[byte]string{1: "user.", 6: "security."}
)

// ReadDisk returns the tree on a root disk, which must stay open while that is
// used. It is only for a disk that this host's mke2fs wrote, and that no guest could write to.
func ReadDisk(file *os.File) (_ *Node, err error) {
	defer func() {
		// A damaged disk fails a read or a bounds check, at any depth.
		if fault := recover(); fault != nil {
			err = fmt.Errorf("read %s: %v (build that template again)", file.Name(), fault)
		}
	}()
	d := &disk{file: file, nodes: map[int64]*Node{}}
	super := d.read(1024, 1024)
	if u16(super, 0x38) != 0xef53 || u32(super, 0x18) != 2 || u32(super, 0x60)&^knownFeatures != 0 {
		return nil, fmt.Errorf("read %s: it is not ext4 with 4 KiB blocks and Debian's default features (check /etc/mke2fs.conf)", file.Name())
	}
	d.perGroup, d.inodeSize, d.descriptorSize = u32(super, 0x28), u16(super, 0x58), max(u16(super, 0xfe), 32)
	top := d.node(rootInode)
	delete(top.Children, "lost+found")
	return top, nil
}

type disk struct {
	file                                *os.File
	perGroup, inodeSize, descriptorSize int64
	nodes                               map[int64]*Node
}

func (d *disk) read(offset, size int64) []byte {
	data := make([]byte, size)
	if _, err := d.file.ReadAt(data, offset); err != nil {
		panic(err)
	}
	return data
}

// node returns nil for a device or a socket.
func (d *disk) node(number int64) *Node {
	if n := d.nodes[number]; n.IsDir() {
		panic("a folder has two names")
	} else if n != nil {
		return n
	}
	group := d.read(blockSize+(number-1)/d.perGroup*d.descriptorSize, d.descriptorSize)
	table := u32(group, 0x8)
	if len(group) >= 64 {
		table |= u32(group, 0x28) << 32
	}
	inode := d.read(table*blockSize+(number-1)%d.perGroup*d.inodeSize, d.inodeSize)
	kind, kept := fileTypes[u16(inode, 0)>>12]
	if !kept {
		return nil
	}
	n := &Node{
		Mode: kind | Permissions(u16(inode, 0)), Time: u32(inode, 0x10), Xattrs: d.xattrs(inode),
		UID: int(u16(inode, 0x2) | u16(inode, 0x78)<<16), GID: int(u16(inode, 0x18) | u16(inode, 0x7a)<<16),
	}
	d.nodes[number] = n
	size, blocks := u32(inode, 0x4)|u32(inode, 0x6c)<<32, inode[0x28:0x64]
	var extents []extent
	if u32(inode, 0x20)&extentsBit != 0 {
		extents = d.extents(blocks)
	}
	switch {
	case kind == 0:
		n.Size, n.Open = size, func() (io.ReadCloser, error) { return io.NopCloser(d.content(extents, size)), nil }
	case n.IsLink() && size < int64(len(blocks)):
		n.Target = string(blocks[:size])
	case n.IsLink():
		n.Target = string(d.whole(extents, size))
	case n.IsDir():
		n.Children = map[string]*Node{}
		// An index and a checksum pass for entries with no inode.
		for list := d.whole(extents, size); len(list) > 0; list = list[max(u16(list, 4), 8):] {
			if name := string(list[8 : 8+int(list[6])]); u32(list, 0) != 0 && name != "." && name != ".." {
				if child := d.node(u32(list, 0)); child != nil {
					n.Children[name] = child
				}
			}
		}
	}
	return n
}

// extent is in bytes.
type extent struct{ inFile, onDisk, size int64 }

func (d *disk) extents(block []byte) (all []extent) {
	for i := range int(u16(block, 2)) {
		entry := block[12+12*i:]
		if u16(block, 6) > 0 {
			all = append(all, d.extents(d.read((u32(entry, 4)|u16(entry, 8)<<32)*blockSize, blockSize))...)
		} else if length := u16(entry, 4); length <= 32768 { // a longer one is unwritten, and reads as a hole
			all = append(all, extent{u32(entry, 0) * blockSize, (u16(entry, 6)<<32 | u32(entry, 8)) * blockSize, length * blockSize})
		}
	}
	return all
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func (d *disk) content(extents []extent, size int64) io.Reader {
	var parts []io.Reader
	var at int64
	for _, e := range extents {
		parts, at = append(parts, io.LimitReader(zeros{}, e.inFile-at), io.NewSectionReader(d.file, e.onDisk, e.size)), e.inFile+e.size
	}
	return io.LimitReader(io.MultiReader(append(parts, zeros{})...), size)
}

func (d *disk) whole(extents []extent, size int64) []byte {
	if size > 1<<30 {
		panic(errors.New("a folder or a link is too large"))
	}
	data, err := io.ReadAll(d.content(extents, size))
	if err != nil {
		panic(err)
	}
	return data
}

// xattrs are at the end of the inode, and then in a block of their own.
func (d *disk) xattrs(inode []byte) (found map[string]string) {
	take := func(entries, values []byte) {
		for ; len(entries) >= 16 && u32(entries, 0) != 0; entries = entries[(16+int(entries[0])+3)&^3:] {
			if name := xattrPrefixes[entries[1]] + string(entries[16:16+int(entries[0])]); xattrPrefixes[entries[1]] != "" && layer.Keeps(name) {
				if found == nil {
					found = map[string]string{}
				}
				found[name] = string(values[u16(entries, 2):][:u32(entries, 8)])
			}
		}
	}
	if len(inode) > oldInode {
		if rest := inode[oldInode+u16(inode, oldInode):]; len(rest) > 4 && u32(rest, 0) == xattrMagic {
			take(rest[4:], rest[4:])
		}
	}
	if number := u32(inode, 0x68) | u16(inode, 0x76)<<32; number != 0 {
		block := d.read(number*blockSize, blockSize)
		take(block[32:], block)
	}
	return found
}
