package layer

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Index has a stamp for each file of a tree, by its path from the top. Any change
// to the file changes the stamp.
type Index map[string]uint64

// Changes returns the index of dir, without the folders in skip. Unless w is nil,
// it writes there how the tree differs from an earlier index. Sockets and devices
// are left out. Nothing may change the tree meanwhile.
func Changes(dir string, skip []string, before Index, w io.Writer) (Index, error) {
	s := &scan{skip: skip, before: before, now: make(Index, len(before)), links: map[[2]uint64]string{}, folders: map[string]bool{".": true}}
	if w == nil {
		return s.now, s.folder(unix.AT_FDCWD, dir, ".")
	}
	buffered := bufio.NewWriterSize(w, 256<<10)
	s.out = tar.NewWriter(buffered)
	if err := s.folder(unix.AT_FDCWD, dir, "."); err != nil {
		return nil, err
	}
	var gone []string
	for name := range maps.Keys(before) {
		if _, there := s.now[name]; !there && s.folders[path.Dir(name)] {
			gone = append(gone, name)
		}
	}
	slices.Sort(gone)
	for _, name := range gone {
		if err := s.out.WriteHeader(Removal(name)); err != nil {
			return nil, err
		}
	}
	return s.now, errors.Join(s.out.Close(), buffered.Flush())
}

type scan struct {
	skip        []string
	before, now Index
	out         *tar.Writer
	// links has the first name that was written of each file that has several.
	links   map[[2]uint64]string
	folders map[string]bool
}

func (s *scan) folder(parent int, name, whole string) error {
	at, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %q: %w", whole, err)
	}
	folder := os.NewFile(uintptr(at), whole)
	defer folder.Close()
	names, err := folder.Readdirnames(-1)
	slices.Sort(names)
	for _, name := range names {
		if err == nil {
			err = s.entry(at, name, path.Join(whole, name))
		}
	}
	return err
}

func (s *scan) entry(at int, name, whole string) error {
	if slices.Contains(s.skip, whole) || strings.HasPrefix(name, Whiteout) {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(at, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("look at %q: %w", whole, err)
	}
	kind := types[stat.Mode&unix.S_IFMT]
	if kind == 0 {
		return nil
	}
	// No program can set ctime. The inode tells apart the files of two folders that were swapped.
	stamp := uint64(stat.Ctim.Nano())*31 + uint64(stat.Mode)
	if kind != tar.TypeDir {
		stamp = stamp*0x9e3779b97f4a7c15 + stat.Ino
	}
	s.now[whole] = stamp
	if old, known := s.before[whole]; s.out != nil && (!known || old != stamp) {
		if err := s.write(at, name, whole, kind, &stat); err != nil {
			return fmt.Errorf("pack %q: %w", whole, err)
		}
	}
	if kind != tar.TypeDir {
		return nil
	}
	s.folders[whole] = true
	return s.folder(at, name, whole)
}

var types = map[uint32]byte{unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFIFO: tar.TypeFifo}

func (s *scan) write(at int, name, whole string, kind byte, stat *unix.Stat_t) error {
	h := &tar.Header{Typeflag: kind, Name: whole, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid), ModTime: time.Unix(stat.Mtim.Sec, 0)}
	id := [2]uint64{stat.Dev, stat.Ino}
	switch {
	case kind == tar.TypeSymlink:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(at, name, target)
		if err != nil {
			return err
		}
		h.Linkname = string(target[:n])
		return s.out.WriteHeader(h)
	case kind == tar.TypeFifo:
		return s.out.WriteHeader(h)
	case kind == tar.TypeReg && s.links[id] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, s.links[id]
		return s.out.WriteHeader(h)
	case kind == tar.TypeReg:
		if h.Size = stat.Size; stat.Nlink > 1 {
			s.links[id] = whole
		}
	}
	fd, err := unix.Openat(at, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), whole)
	defer file.Close()
	if h.PAXRecords, err = xattrs(fd); err != nil {
		return err
	}
	if err := s.out.WriteHeader(h); err != nil || h.Size == 0 {
		return err
	}
	_, err = io.CopyN(s.out, file, h.Size)
	return err
}

func xattrs(fd int) (map[string]string, error) {
	// On ext4, all of a file's fit in one block.
	var list, value [4096]byte
	size, err := unix.Flistxattr(fd, list[:])
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.SplitSeq(string(list[:size]), "\x00") {
		if !Keeps(name) {
			continue
		}
		n, err := unix.Fgetxattr(fd, name, value[:])
		if err != nil {
			return nil, err
		}
		records[XattrRecord+name] = string(value[:n])
	}
	return records, nil
}
