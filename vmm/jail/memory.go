package jail

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// MountMemory covers a folder at the top of the process's root with a tmpfs of a
// given size, for it alone to write. The process must have a mount namespace of its
// own, with which the mount goes. The caller closes the result, which is for TakeFrom.
func (j *Jail) MountMemory(name string, size int64) (*os.File, error) {
	top, err := j.mountMemory(name, size)
	if err != nil {
		return nil, fmt.Errorf("mount a tmpfs in the jail: %w", err)
	}
	return top, nil
}

func (j *Jail) mountMemory(name string, size int64) (*os.File, error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", j.process.PID()))
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	theirs, theirsErr := namespace.Stat()
	ours, oursErr := os.Stat("/proc/self/ns/mnt")
	// Once it has ended, its id may be another's.
	if err := errors.Join(theirsErr, oursErr, j.process.Err()); err != nil {
		return nil, err
	} else if os.SameFile(theirs, ours) {
		return nil, errors.New("it has no mount namespace of its own")
	}
	top, err := newTmpfs(size, j.UID)
	if err != nil {
		return nil, err
	}
	err = onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		} else if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return err
		}
		return unix.MoveMount(int(top.Fd()), "", unix.AT_FDCWD, "/"+name, unix.MOVE_MOUNT_F_EMPTY_PATH)
	})
	if err != nil {
		return nil, errors.Join(err, top.Close())
	}
	return top, nil
}

// newTmpfs returns the top of one that is mounted nowhere yet.
func newTmpfs(size int64, owner int) (*os.File, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	for key, value := range map[string]string{"size": strconv.FormatInt(size, 10), "nr_inodes": "16", "mode": "700", "uid": strconv.Itoa(owner)} {
		if err := unix.FsconfigSetString(config, key, value); err != nil {
			return nil, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	top, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(top), "tmpfs"), nil
}

// TakeFrom is Take for a file at the top of what MountMemory returned.
func (j *Jail) TakeFrom(top *os.File, name string, least, most int64) (*os.File, error) {
	return j.take(fmt.Sprintf("/proc/self/fd/%d", top.Fd()), name, least, most)
}
