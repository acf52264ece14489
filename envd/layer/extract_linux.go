package layer

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Extract makes a stream's changes beneath dir, and nowhere else. It is for a
// stream that the lab wrote: each folder comes before what is in it, and no
// name leads through a link.
func Extract(dir string, stream io.Reader) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// Filling a folder changes its time, so those are set last.
	var folders []*tar.Header
	entries := tar.NewReader(bufio.NewReaderSize(stream, 256<<10))
	for {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := extract(root, h, entries); err != nil {
			return fmt.Errorf("unpack %q: %w", h.Name, err)
		}
		if h.Typeflag == tar.TypeDir {
			folders = append(folders, h)
		}
	}
	for _, h := range folders {
		if err := root.Chtimes(h.Name, h.ModTime, h.ModTime); err != nil {
			return err
		}
	}
	return nil
}

func extract(root *os.Root, h *tar.Header, content io.Reader) error {
	folder, name := path.Dir(h.Name), path.Base(h.Name)
	if gone, ok := strings.CutPrefix(name, Whiteout); ok {
		return root.RemoveAll(path.Join(folder, gone))
	}
	parent, err := root.Open(folder)
	if err != nil {
		return err
	}
	defer parent.Close()
	at := int(parent.Fd())
	var old unix.Stat_t
	if unix.Fstatat(at, name, &old, unix.AT_SYMLINK_NOFOLLOW) == nil && (h.Typeflag != tar.TypeDir || old.Mode&unix.S_IFMT != unix.S_IFDIR) {
		if err := root.RemoveAll(h.Name); err != nil {
			return err
		}
	}
	flags := unix.O_RDONLY | unix.O_NONBLOCK
	switch h.Typeflag {
	case tar.TypeLink:
		return root.Link(h.Linkname, h.Name)
	case tar.TypeSymlink:
		if err := unix.Symlinkat(h.Linkname, at, name); err != nil {
			return err
		}
		return errors.Join(unix.Fchownat(at, name, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW), setTime(at, name, h))
	case tar.TypeDir:
		err = unix.Mkdirat(at, name, 0o700)
	case tar.TypeFifo:
		err = unix.Mknodat(at, name, unix.S_IFIFO|0o600, 0)
	case tar.TypeReg:
		flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	default:
		return fmt.Errorf("it has the type %q", h.Typeflag)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	fd, err := unix.Openat(at, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), h.Name)
	return errors.Join(fill(file, h, content), file.Close(), setTime(at, name, h))
}

// fill keeps to this order, since a write or a new owner clears set-id bits and capabilities.
func fill(file *os.File, h *tar.Header, content io.Reader) error {
	if h.Size > 0 {
		if _, err := io.Copy(file, content); err != nil {
			return err
		}
	}
	errs := []error{file.Chown(h.Uid, h.Gid), file.Chmod(h.FileInfo().Mode())}
	for record, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(record, XattrRecord); ok && Keeps(name) && h.Typeflag != tar.TypeFifo {
			if err := unix.Fsetxattr(int(file.Fd()), name, []byte(value), 0); err != nil {
				errs = append(errs, fmt.Errorf("set its attribute %q: %w", name, err))
			}
		}
	}
	return errors.Join(errs...)
}

func setTime(at int, name string, h *tar.Header) error {
	t := unix.Timespec{Sec: h.ModTime.Unix()}
	return unix.UtimesNanoAt(at, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}
