package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// moduleDir is where the initrd holds kernel modules, named to sort in load order.
	moduleDir = "/modules"
	// Without this, lscpu looks for the firmware's table in /dev/mem, which is tampering.
	dmiTable = "/sys/firmware/dmi/tables/DMI"

	rootDisk    = "/dev/vda"
	scratchDisk = "/dev/vdb"
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

var devices = mount{"udev", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=0755"}

// boot turns the initrd into an ordinary-looking system on the overlay. It
// returns the top of the scratch disk and the overlay's upper layer on it, which
// no path leads to any more.
func boot() (scratch, upper *os.File, err error) {
	if err := mountOverlay(); err != nil {
		return nil, nil, err
	}
	if scratch, err = os.OpenFile("/rw", unix.O_PATH, 0); err != nil {
		return nil, nil, err
	}
	if upper, err = os.OpenFile("/rw/upper", unix.O_PATH, 0); err != nil {
		return nil, nil, err
	}
	// The overlay keeps its own hold on both disks. Root could get back to these names.
	return scratch, upper, errors.Join(mountContainerStores(), unix.Unmount("/ro", unix.MNT_DETACH), unix.Unmount("/rw", unix.MNT_DETACH), enterOverlay())
}

// mountContainerStores gives container runtimes folders outside the overlay,
// since an overlay of theirs cannot have its upper layer on another.
func mountContainerStores() (err error) {
	for _, name := range []string{"docker", "containerd", "containers"} {
		store := "/rw/data/" + name
		err = errors.Join(err, os.MkdirAll(store, 0o711), mountAll(mount{store, "/root/var/lib/" + name, "", unix.MS_BIND, ""}))
	}
	return err
}

// device returns the number of the device at path.
func device(path string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, fmt.Errorf("find %s: %w", path, err)
	}
	return stat.Rdev, nil
}

func mountOverlay() error {
	if err := errors.Join(mountAll(devices), loadModules()); err != nil {
		return err
	}
	err := await("the disks", func() bool { return exists(rootDisk) && exists(scratchDisk) })
	if err != nil {
		return err
	}
	err = mountAll(
		mount{rootDisk, "/ro", "ext4", unix.MS_RDONLY, ""},
		// Zeroing inode tables would fill in the sparse disk.
		mount{scratchDisk, "/rw", "ext4", unix.MS_NOATIME, "noinit_itable"},
	)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll("/rw/upper", 0o755), os.MkdirAll("/rw/work", 0o755),
		mountAll(mount{"overlay", "/root", "overlay", 0, "lowerdir=/ro,upperdir=/rw/upper,workdir=/rw/work,redirect_dir=on"}))
}

func enterOverlay() error {
	if err := errors.Join(os.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("switch root: %w", err)
	}
	err := mountAll(
		devices,
		mount{"proc", "/proc", "proc", inert, ""},
		mount{"sysfs", "/sys", "sysfs", inert, ""},
		mount{"tmpfs", "/sys/firmware", "tmpfs", inert, "mode=0755,size=4k"},
		mount{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		mount{"tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
	)
	if err := errors.Join(err, mountRun()); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		os.MkdirAll(filepath.Dir(dmiTable), 0o755), os.WriteFile(dmiTable, nil, 0o444),
		// Set here, the limit is also what children inherit.
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 65536, Max: 524288}),
		// Kernel messages cost the guest time on a serial console, and a
		// workload that runs out of memory would print pages of them.
		set("/proc/sys/kernel/printk", "3"),
		// The kernel would run this outside the workload, to load a module.
		set("/proc/sys/kernel/modprobe", "\n"),
	)
}

// mountRun leaves /run on the disk if the image has put something there, as those of
// servers do.
func mountRun() error {
	lock := mount{"tmpfs", "/run/lock", "tmpfs", inert, "size=4m"}
	entries, _ := os.ReadDir("/run") // it may be missing
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() != "lock" }) {
		return mountAll(lock)
	}
	return mountAll(mount{"tmpfs", "/run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=0755,size=16m"}, lock)
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func loadModules() error {
	modules, err := filepath.Glob(moduleDir + "/*.ko")
	if err != nil {
		return err
	}
	for _, path := range modules {
		image, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := unix.InitModule(image, ""); err != nil {
			return fmt.Errorf("load %s: %w", path, err)
		}
	}
	return os.RemoveAll(moduleDir)
}

func await(what string, ready func() bool) error {
	for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for %s", what)
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// set writes a kernel setting.
func set(path, value string) error {
	return os.WriteFile(path, []byte(value), 0o644)
}
