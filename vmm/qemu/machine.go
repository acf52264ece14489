package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/vmm"
	"amberlab/vmm/jail"
	"amberlab/vmm/stopwatch"
)

// controlSocket lies beside the jail's root, where QEMU cannot replace it.
const controlSocket = "control.sock"

type machine struct {
	*jail.Process
	spec     vmm.Spec
	jail     *jail.Jail
	monitor  *monitor
	port     port
	diskSize int64
	// saved is set from a Save until the next Resume.
	saved atomic.Pointer[migrated]
}

// Boot implements vmm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vmm.Spec, disk string) (vmm.Machine, error) {
	m, err := d.start(ctx, spec, vmm.Snapshot{Disk: disk})
	if err != nil {
		return nil, err
	}
	if err := m.Resume(ctx); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Restore implements vmm.Driver.
func (d *Driver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (vmm.Machine, error) {
	if from.Memory == "" || from.State == "" {
		return nil, errors.New("restore: the snapshot names no memory or state")
	}
	m, err := d.start(ctx, spec, from)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// start returns a paused machine: a restored one if from has a state.
func (d *Driver) start(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (*machine, error) {
	cell, err := jail.New(jail.Config{Dir: spec.Dir, Root: "root", Network: spec.Network, Limits: jail.LimitsFor(spec.CPUs, spec.Memory)})
	if err != nil {
		return nil, fmt.Errorf("start qemu: %w", err)
	}
	stopwatch.Lap(ctx, "make the jail")
	m := &machine{spec: spec, jail: cell}
	if err := m.launch(ctx, d, from); err != nil {
		return nil, errors.Join(fmt.Errorf("start qemu: %w", err), m.Close())
	}
	return m, nil
}

func (m *machine) launch(ctx context.Context, d *Driver, from vmm.Snapshot) (err error) {
	shared := map[string]string{kernelFile: m.spec.Kernel, initrdFile: m.spec.Initrd, rootFile: m.spec.RootDisk}
	maps.Copy(shared, d.files)
	if err := m.jail.Share(shared); err != nil {
		return err
	}
	if m.diskSize, err = m.jail.Give(diskFile, from.Disk); err != nil {
		return err
	}

	stopwatch.Lap(ctx, "stage its files")
	restore := from.State != ""
	command := jail.Command{Args: d.args(m.spec, restore), Env: []string{"QEMU_MODULE_DIR=."}, Stdout: m.spec.Console, Lend: map[string]*os.File{}}
	defer func() {
		for _, file := range command.Lend {
			_ = file.Close()
		}
	}()
	if restore {
		if command.Lend[memoryFile], err = os.Open(from.Memory); err != nil {
			return err
		}
	}
	if d.identity.Accelerator == vmm.AccelKVM {
		if command.Lend[vmm.KVMDevice], err = os.OpenFile(vmm.KVMDevice, os.O_RDWR, 0); err != nil {
			return err
		}
	}
	// In the order of monitorFD, controlFD, tapFD and stateFD.
	openers := []func() (*os.File, error){m.openMonitor, m.listen, m.spec.Network.OpenTap}
	if restore {
		openers = append(openers, func() (*os.File, error) { return os.Open(from.State) })
	}
	for _, open := range openers {
		var file *os.File
		if file, err = open(); err != nil {
			break
		}
		command.Files = append(command.Files, file)
	}
	if err == nil {
		m.Process, err = m.jail.Start(command)
	}
	// With our copies closed, QEMU's death ends the monitor's connection.
	for _, file := range command.Files {
		_ = file.Close()
	}
	if err != nil {
		return err
	}
	stopwatch.Lap(ctx, "start the VMM")
	if err := m.awaitLoaded(ctx); err != nil {
		return m.Explain(err)
	}
	return m.jail.Check()
}

// socketPair returns our end and QEMU's of a new connection.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "qemu"), os.NewFile(uintptr(fds[1]), "qemu")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

func (m *machine) openMonitor() (*os.File, error) {
	ours, theirs, err := socketPair()
	if err == nil {
		m.monitor = newMonitor(ours)
	}
	return theirs, err
}

func (m *machine) listen() (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: m.jail.ShortPath(controlSocket)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}

func (m *machine) awaitLoaded(ctx context.Context) error {
	if err := m.monitor.run(ctx, "qmp_capabilities", nil, nil); err != nil {
		return err
	}
	_, err := m.awaitStatus(ctx, "query-status", func(status string) bool { return status != "inmigrate" })
	return err
}

// awaitStatus repeats a query until its status is one that settled accepts.
func (m *machine) awaitStatus(ctx context.Context, query string, settled func(string) bool) (string, error) {
	for {
		var answer struct{ Status string }
		if err := m.monitor.run(ctx, query, nil, &answer); err != nil || settled(answer.Status) {
			return answer.Status, err
		}
		time.Sleep(time.Millisecond)
	}
}

func (m *machine) Dial(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", m.jail.ShortPath(controlSocket))
	if err != nil {
		return nil, m.Explain(err)
	}
	return controlConn{conn, &m.port}, nil
}

func (m *machine) Pause(ctx context.Context) error {
	m.port.setPaused(true)
	return m.Explain(m.monitor.run(ctx, "stop", nil, nil))
}

func (m *machine) Resume(ctx context.Context) error {
	defer m.port.setPaused(false)
	m.forgetSaved()
	return m.Explain(m.monitor.run(ctx, "cont", nil, nil))
}

func (m *machine) Close() error {
	defer m.port.setPaused(false)
	m.forgetSaved()
	if m.monitor != nil {
		_ = m.monitor.conn.Close()
	}
	return m.jail.Close()
}
