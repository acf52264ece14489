//go:build linux

// Package bare starts a template on its VMM with nothing of the lab around it: no
// jail, watch, capture, gateway or journal. It is what the benchmarks compare with.
//
// The VMM runs as root, so it is only for commands of our own, in a namespace with
// no way out. The caller closes the Machine.
package bare

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/home"
	"amberlab/lab/template"
	"amberlab/replay/restore"
	"amberlab/vmm"
	"amberlab/vmm/qemu"
	"amberlab/vmm/sparse"
)

// Machine is a running guest whose workload is thawed.
type Machine struct {
	Envd *client.Client

	spec    vmm.Spec
	command *exec.Cmd
	open    []io.Closer
	// save pauses the machine, and returns the names of the files that it wrote.
	save func(context.Context) ([]string, error)
}

// Restore starts a copy of a template.
func Restore(ctx context.Context, h home.Home, t *template.Template, driver vmm.Driver, at restore.Place) (_ *Machine, err error) {
	m := &Machine{spec: t.Base(driver).Spec(at)}
	defer func() {
		if err != nil {
			err = errors.Join(err, m.Close())
		}
	}()
	from := t.Snapshot()
	files, err := h.VMMs().Files(t.VMM.SHA256)
	if err := errors.Join(err, os.Mkdir(at.Dir, 0o700)); err != nil {
		return nil, err
	}
	files["kernel"], files["initrd"], files["root"] = m.spec.Kernel, m.spec.Initrd, m.spec.RootDisk
	files["memory"], files["state"] = from.Memory, from.State
	for name, path := range files {
		if err := os.Symlink(path, m.path(name)); err != nil {
			return nil, err
		}
	}
	if err := sparse.CopyFile(m.path("disk"), from.Disk, 0o600); err != nil {
		return nil, err
	}
	if d, ok := driver.(*qemu.Driver); ok {
		err = m.startQEMU(ctx, d)
	} else {
		err = m.startFirecracker(ctx)
	}
	if err != nil {
		return nil, err
	}
	m.open = append(m.open, m.Envd)
	return m, m.Envd.Thaw(ctx)
}

func (m *Machine) path(name string) string { return filepath.Join(m.spec.Dir, name) }

func (m *Machine) launch(args []string, files ...*os.File) error {
	command := &exec.Cmd{
		Path: m.path(args[0]), Args: args, Dir: m.spec.Dir, Env: []string{"QEMU_MODULE_DIR=."}, ExtraFiles: files,
		Stdout: m.spec.Console, Stderr: m.spec.Console, SysProcAttr: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	}
	err := m.spec.Network.Do(command.Start)
	if err == nil {
		m.command = command
	}
	return err
}

// Save pauses the machine, and returns once the VMM's own snapshot is safe on disk.
func (m *Machine) Save(ctx context.Context) error {
	names, err := m.save(ctx)
	for _, name := range append(names, "disk") {
		file, openErr := os.Open(m.path(name))
		if openErr != nil {
			return errors.Join(err, openErr)
		}
		err = errors.Join(err, file.Sync(), file.Close())
	}
	return err
}

// Close kills the VMM and removes its folder.
func (m *Machine) Close() error {
	if m.command != nil {
		_ = m.command.Process.Kill()
		_ = m.command.Wait() // it was killed
	}
	for _, c := range m.open {
		_ = c.Close()
	}
	return os.RemoveAll(m.spec.Dir)
}

// until repeats try until it is done or ctx ends.
func until(ctx context.Context, try func() (done bool, err error)) error {
	for {
		if done, err := try(); done {
			return err
		} else if ctx.Err() != nil {
			return errors.Join(ctx.Err(), err)
		}
		time.Sleep(time.Millisecond)
	}
}
