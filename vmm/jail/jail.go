// Package jail confines one VMM process: a user id of its own, a folder that
// holds only its files, its own pid namespace, the run's network namespace,
// and a cgroup that limits CPU, memory and processes.
//
// The process cannot outlive or outrun its supervisor. PID 1 of its namespace
// is a keeper, which stops it when the supervisor stalls and takes it down
// when the supervisor dies. So no process id is ever stored, and Reclaim has
// only files and empty cgroups to remove.
//
// The keeper is this same program, which the package keeper diverts.
package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"amberlab/vmm/network"
	"amberlab/vmm/sparse"
)

// firstUID starts a range that systemd and useradd both leave alone. A jail's
// id is this plus its keeper's pid, which is unique on the host for as long as
// any process of the jail exists.
const firstUID = 0x7000_0000

// Config describes a jail.
type Config struct {
	// Dir is a new folder for the jail to make and own.
	Dir string
	// Root is where the VMM's files go, relative to Dir.
	Root    string
	Network *network.Namespace
	Limits  Limits
}

// Jail holds one process and its files. The caller closes it.
type Jail struct {
	// UID is the user and group id of the process.
	UID int
	// Root is the folder that the process sees.
	Root string

	config  Config
	dir     *os.File
	keeper  *keeper
	cgroups []string
	process *Process
	close   func() error
}

// New makes an empty jail.
func New(config Config) (_ *Jail, err error) {
	j := &Jail{config: config, Root: filepath.Join(config.Dir, config.Root)}
	if err := os.Mkdir(config.Dir, 0o700); err != nil {
		return nil, err
	}
	j.close = sync.OnceValue(j.release)
	defer func() {
		if err != nil {
			err = errors.Join(err, j.Close())
		}
	}()
	if j.dir, err = os.Open(config.Dir); err != nil {
		return nil, err
	}
	if j.keeper, err = startKeeper(); err != nil {
		return nil, err
	}
	j.UID = firstUID + j.keeper.pid()
	if err := errors.Join(os.MkdirAll(j.Root, 0o755), os.Chmod(j.Root, 0o755)); err != nil {
		return nil, err
	}
	j.cgroups, err = makeCgroups(config.Dir, config.Limits)
	return j, err
}

// ShortPath returns a path to a name under the jail's Dir that fits a Unix
// socket's 107 bytes, however long Dir is. It holds until Close.
func (j *Jail) ShortPath(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", j.dir.Fd(), name)
}

// Share makes files readable in the jail, under the names that they are mapped
// from. They stay root's, and it refuses any that the process could write.
func (j *Jail) Share(files map[string]string) error {
	for name, from := range files {
		info, err := os.Stat(from)
		if err != nil {
			return err
		}
		if mode := info.Mode(); mode&0o022 != 0 || mode&0o004 == 0 || info.Sys().(*syscall.Stat_t).Uid != 0 {
			return fmt.Errorf("share %s with a jail: it must belong to root and be read-only to all (it has mode %s)", from, mode)
		}
		if err := sparse.Link(filepath.Join(j.Root, name), from); err != nil {
			return err
		}
	}
	return nil
}

// Give puts a copy of a file in the jail for the process to write, and returns
// its size.
func (j *Jail) Give(name, from string) (int64, error) {
	path := filepath.Join(j.Root, name)
	if err := sparse.CopyFile(path, from, 0o600); err != nil {
		return 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), os.Chown(path, j.UID, j.UID)
}

// Take opens a file that the process wrote. The process may have left anything
// under that name, so Take follows no link, and accepts only a plain file of
// the process's own with a size from least to most.
func (j *Jail) Take(name string, least, most int64) (*os.File, error) {
	return j.take(j.Root, name, least, most)
}

func (j *Jail) take(dir, name string, least, most int64) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("take a file from the jail: %w", err)
	}
	info, err := file.Stat()
	if err == nil && (!info.Mode().IsRegular() || int(info.Sys().(*syscall.Stat_t).Uid) != j.UID || info.Size() < least || info.Size() > most) {
		err = fmt.Errorf("take %s from the jail: it is not the VMM's own plain file of %d to %d bytes", name, least, most)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Close kills the process and removes the jail. It may be called again.
func (j *Jail) Close() error { return j.close() }

func (j *Jail) release() error {
	if j.keeper != nil {
		j.keeper.stop()
	}
	if j.process != nil {
		<-j.process.Done()
	}
	if j.dir != nil {
		_ = j.dir.Close()
	}
	return Reclaim(j.config.Dir)
}

// Reclaim removes the jail in dir after its supervisor has died. It signals no
// process, and does nothing if there is no such folder.
func Reclaim(dir string) error {
	if err := removeCgroups(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(dir)
}
