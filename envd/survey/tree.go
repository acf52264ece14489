//go:build linux

package survey

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
)

// tree is an open folder. Names in it are relative, and "." is itself.
type tree int

const noTree tree = -1

// mountAnew returns a mount that no path leads to.
func mountAnew(kind, device string) (tree, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return noTree, fmt.Errorf("mount %s: %w", kind, err)
	}
	defer unix.Close(context)
	if device != "" {
		err = errors.Join(unix.FsconfigSetString(context, "source", device), unix.FsconfigSetFlag(context, "ro"))
	}
	if err := errors.Join(err, unix.FsconfigCreate(context)); err != nil {
		return noTree, fmt.Errorf("mount %s: %w", kind, err)
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	return tree(fd), os.NewSyscallError("fsmount", err)
}

// file is a descriptor that stays clear of Go's poller, which costs calls.
type file int

func (f file) Read(p []byte) (int, error) {
	for {
		n, err := unix.Read(int(f), p)
		if n == 0 && len(p) > 0 {
			return 0, io.EOF
		} else if !errors.Is(err, unix.EINTR) {
			return max(n, 0), err
		}
	}
}

func (f file) Close() error { return unix.Close(int(f)) }

// open does not wait for a lease that a stopped process holds.
func (t tree) open(name string, flags uint64) (file, error) {
	fd, err := unix.Openat2(int(t), name, &unix.OpenHow{
		Flags: flags | unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	return file(fd), err
}

// read returns the start of a file, and whether there was more.
func (t tree) read(name string, limit int64) (data []byte, more bool, err error) {
	f, err := t.open(name, 0)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	data, err = io.ReadAll(io.LimitReader(f, limit+1))
	return data[:min(int64(len(data)), limit)], int64(len(data)) > limit, err
}

// list returns up to limit names of a folder, and whether there were more.
func (t tree) list(name string, limit int) (names []string, more bool, err error) {
	f, err := t.open(name, unix.O_DIRECTORY)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	var buffer [8 << 10]byte
	for len(names) <= limit {
		n, err := unix.ReadDirent(int(f), buffer[:])
		if n <= 0 {
			return names, false, err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
	return names[:limit], true, nil
}

func (t tree) readlink(name string) string {
	var buffer [unix.PathMax]byte
	n, _ := unix.Readlinkat(int(t), name, buffer[:]) // a link that cannot be read has no text
	return encode(string(buffer[:max(n, 0)]))
}

var types = map[uint32]string{
	unix.S_IFREG: wire.TypeFile, unix.S_IFDIR: wire.TypeFolder, unix.S_IFLNK: wire.TypeLink,
	unix.S_IFCHR: wire.TypeDevice, unix.S_IFBLK: wire.TypeDevice, unix.S_IFIFO: wire.TypeFIFO, unix.S_IFSOCK: wire.TypeSocket,
}

// describe returns nil for a name that is not there. All before the name's last
// part must be known to be folders.
func (t tree) describe(name string) (*wire.File, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(int(t), name, &stat, unix.AT_SYMLINK_NOFOLLOW); errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	f := &wire.File{Type: types[stat.Mode&unix.S_IFMT], Mode: stat.Mode &^ unix.S_IFMT, UID: stat.Uid, GID: stat.Gid}
	if changed := time.Unix(stat.Ctim.Unix()).UTC(); changed.Year() >= 0 && changed.Year() <= 9999 { // as JSON needs
		f.Changed = changed
	}
	switch f.Type {
	case wire.TypeFile:
		f.Size, f.Attributes = stat.Size, t.attributes(name)
	case wire.TypeLink:
		f.Target = t.readlink(name)
	case wire.TypeDevice:
		kind := "char"
		if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
			kind = "block"
		}
		f.Target = fmt.Sprintf("%s %d:%d", kind, unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
	}
	return f, nil
}

func (t tree) attributes(name string) string {
	f, err := t.open(name, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	var buffer [4 << 10]byte
	n, err := unix.Flistxattr(int(f), buffer[:])
	if errors.Is(err, unix.ERANGE) {
		return "(too many to list)"
	}
	all := strings.FieldsFunc(string(buffer[:max(n, 0)]), func(r rune) bool { return r == 0 })
	slices.Sort(all)
	for i, attribute := range all {
		n, _ := unix.Fgetxattr(int(f), attribute, buffer[:]) // a long one is named without its value
		all[i] = fmt.Sprintf("%s=%.64x", attribute, buffer[:max(n, 0)])
	}
	return fmt.Sprintf("%.1000s", encode(strings.Join(all, " ")))
}

// replacesLower reports whether a folder of an overlay's upper layer hides the
// lower one of its name, by being opaque or by having been moved there.
func (t tree) replacesLower(name string) bool {
	f, err := t.open(name, unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer f.Close()
	_, opaque := unix.Fgetxattr(int(f), "trusted.overlay.opaque", nil)
	_, moved := unix.Fgetxattr(int(f), "trusted.overlay.redirect", nil)
	return opaque == nil || moved == nil
}
