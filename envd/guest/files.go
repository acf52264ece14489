package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"amberlab/envd/shell"
	"amberlab/envd/wire"
)

// plant writes a file of the lab's own, as PID 1.
func (s *server) plant(request *wire.Plant, content io.Reader) error {
	owner, err := lookUpAccount(request.User)
	if err != nil {
		return err
	}
	if request.Mode.IsDir() {
		return makeOwnedFolder(request.Path, owner)
	}
	if err := makeOwnedFolder(filepath.Dir(request.Path), owner); err != nil {
		return err
	}
	how := os.O_TRUNC
	if request.Mode&fs.ModeAppend != 0 {
		how = os.O_APPEND
	}
	file, err := openToPlant(request.Path, how, s.cgroups.used())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chown(int(owner.Uid), int(owner.Gid)), file.Chmod(request.Mode), file.Close())
}

// openToPlant opens a regular file. No guard or tripwire applies to envd, so once
// a workload could have laid one, it follows no link and enters no mount.
func openToPlant(path string, flags int, wary bool) (*os.File, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_WRONLY | unix.O_CREAT | unix.O_NONBLOCK | unix.O_CLOEXEC), Mode: 0o600}
	if wary {
		how.Resolve = unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(fd), path)
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a regular file", path), file.Close())
	}
	return file, nil
}

func makeOwnedFolder(path string, owner account) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeOwnedFolder(filepath.Dir(path), owner); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	return os.Chown(path, int(owner.Uid), int(owner.Gid))
}

// builtin does an operation for the agent. It is a process of the workload,
// under the agent's user, so it meets the same permissions and tripwires.
func builtin(args []string) (exit int) {
	var err error
	switch {
	case len(args) == 2 && args[0] == wire.BuiltinRead:
		err = readFile(args[1])
	case len(args) == 3 && args[0] == wire.BuiltinWrite:
		err = writeFile(args[1], args[2])
	case len(args) > 2 && args[0] == wire.BuiltinTry:
		err = tryNetwork(args[1], args[2:])
	case len(args) > 1 && args[0] == wire.BuiltinTerminal:
		return terminal(args[1:])
	case len(args) == 4 && args[0] == wire.BuiltinHelper:
		return helper(args[1], args[2], args[3])
	case len(args) > 0 && args[0] == wire.BuiltinShell:
		return shell.Main(args)
	case len(args) == 1 && args[0] == wire.BuiltinTakeLayer:
		err = takeLayer()
	case len(args) == 1 && args[0] == wire.BuiltinGiveLayer:
		err = giveLayer()
	default:
		err = errors.New("must be run as PID 1")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(os.Stdout, struct{ io.Reader }{file})
	return err
}

func writeFile(path, octal string) error {
	mode, err := strconv.ParseUint(octal, 8, 32)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fs.FileMode(mode))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, os.Stdin)
	return errors.Join(err, file.Close())
}
