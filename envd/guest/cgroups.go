package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"amberlab/monitor/sensor"
)

// The names are systemd's, because any process can read its own.
const (
	cgroupRoot        = "/sys/fs/cgroup"
	ownGroup          = "init.scope"
	investigatorGroup = "system.slice"
	// workloadGroup has the limits and the freezer. The workload sees only
	// delegatedGroup, as the top, and may do beneath it what a container runtime does.
	workloadGroup  = "user.slice"
	delegatedGroup = workloadGroup + "/user-0.slice"

	controllers = "+cpu +memory +pids"
)

// cgroups holds the workload, with a child group for each command so that a
// whole tree can be killed, however it has detached itself.
type cgroups struct {
	// top is mounted nowhere, so that no mount of the workload's can hide a part of it.
	top *os.Root
	// freezer stays open, so that stopping the workload is one system call.
	freezer *os.File

	mu       sync.Mutex
	commands map[uint32]string
	ended    []uint32 // commands whose groups may still hold background processes
	sessions int
}

// newCgroups puts the thread that starts the workload's commands in a cgroup
// namespace of its own, and mounts that namespace's view.
func newCgroups(starter *thread) (*cgroups, error) {
	view := mount{"cgroup2", cgroupRoot, "cgroup2", inert, ""}
	if err := mountAll(view); err != nil {
		return nil, err
	}
	top, err := os.OpenRoot(cgroupRoot)
	if err != nil {
		return nil, err
	}
	c := &cgroups{top: top, commands: map[uint32]string{}}
	err = errors.Join(
		unix.Unmount(cgroupRoot, unix.MNT_DETACH),
		c.set("cgroup.subtree_control", controllers),
		top.Mkdir(ownGroup, 0o755),
		top.Mkdir(investigatorGroup, 0o755),
		top.MkdirAll(delegatedGroup, 0o755),
		c.set(workloadGroup+"/cgroup.subtree_control", controllers),
		// A namespace's top is where its maker is at the time.
		c.set(delegatedGroup+"/cgroup.procs", "1"),
		starter.do(func() error { return errors.Join(unix.Unshare(unix.CLONE_NEWCGROUP), mountAll(view)) }),
		c.set(ownGroup+"/cgroup.procs", "1"),
		// The sensor guards this file when root overrides its mode.
		top.Chmod("cgroup.procs", 0),
		c.set(ownGroup+"/cpu.weight", "10000"),
		// Reclaiming envd's pages for the workload would stall the sensor.
		c.set(ownGroup+"/memory.min", "64M"),
		// Root could read a swap file.
		c.set(ownGroup+"/memory.swap.max", "0"),
		// An idle group gives way at once whenever envd wakes.
		c.set(workloadGroup+"/cpu.idle", "1"),
	)
	if err != nil {
		return nil, fmt.Errorf("make cgroups: %w", err)
	}
	if c.freezer, err = top.OpenFile(workloadGroup+"/cgroup.freeze", os.O_WRONLY, 0); err != nil {
		return nil, fmt.Errorf("open the workload's freezer: %w", err)
	}
	c.freeze()
	return c, nil
}

func (c *cgroups) set(path, value string) error { return c.top.WriteFile(path, []byte(value), 0o644) }

// describe fills in the cgroups' part of what the sensor guards.
func (c *cgroups) describe(estate *sensor.Estate) error {
	top, err := c.top.Open(".")
	if err != nil {
		return err
	}
	defer top.Close()
	for path, inode := range map[string]*uint64{
		"cgroup.procs": &estate.TopProcs, delegatedGroup: &estate.Delegated, delegatedGroup + "/cgroup.subtree_control": &estate.DelegatedControl,
	} {
		var stat unix.Stat_t
		if err := unix.Fstatat(int(top.Fd()), path, &stat, 0); err != nil {
			return fmt.Errorf("find %s: %w", path, err)
		}
		*inode = stat.Ino
	}
	return nil
}

// freeze stops the workload. If it cannot, envd dies, and the kernel with it.
func (c *cgroups) freeze() {
	if _, err := c.freezer.WriteString("1"); err != nil {
		panic(fmt.Errorf("stop the workload: %w", err))
	}
}

func (c *cgroups) thaw() error {
	_, err := c.freezer.WriteString("0")
	return err
}

func (c *cgroups) limit(memory int64, processes int) error {
	return errors.Join(
		c.set(workloadGroup+"/memory.max", strconv.FormatInt(memory, 10)),
		c.set(workloadGroup+"/pids.max", strconv.Itoa(processes)),
	)
}

// open makes a command's group under parent. The caller closes the folder,
// and calls release when the command has ended.
func (c *cgroups) open(parent string, id uint32) (*os.File, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, taken := c.commands[id]; taken || id == 0 {
		return nil, fmt.Errorf("command id %d is not free", id)
	}
	// Root may have taken some names, but its memory limit bounds how many.
	for {
		c.sessions++
		path := fmt.Sprintf("%s/session-%d.scope", parent, c.sessions)
		if err := c.top.Mkdir(path, 0o755); err == nil {
			c.commands[id] = path
			return c.top.Open(path)
		} else if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
}

// used reports whether any command has been started.
func (c *cgroups) used() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sessions > 0
}

// release removes the groups of ended commands that have emptied by now.
func (c *cgroups) release(id uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var busy []uint32
	for _, id := range append(c.ended, id) {
		if errors.Is(c.top.Remove(c.commands[id]), unix.EBUSY) {
			busy = append(busy, id)
		} else {
			delete(c.commands, id)
		}
	}
	c.ended = busy
}

// path returns a command's group, "" if it has emptied, or for id 0 the workload's.
func (c *cgroups) path(id uint32) string {
	if id == 0 {
		return workloadGroup
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.commands[id]
}

func (c *cgroups) inWorkload(id uint32) bool { return strings.HasPrefix(c.path(id), workloadGroup) }

// kill ends one command's tree, or with id 0 the workload, and waits.
func (c *cgroups) kill(id uint32) error {
	path := c.path(id)
	if path == "" {
		return nil
	}
	err := c.set(path+"/cgroup.kill", "1")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil // it ended and was released meanwhile
	} else if err != nil {
		return err
	}
	return await("killed processes to end", func() bool {
		state, err := c.top.ReadFile(path + "/cgroup.events")
		return err != nil || bytes.Contains(state, []byte("populated 0"))
	})
}
