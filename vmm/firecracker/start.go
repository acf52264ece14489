package firecracker

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"amberlab/vmm"
	"amberlab/vmm/jail"
	"amberlab/vmm/stopwatch"
)

// jailID need not be unique, since each jailer is given a base folder of its own.
const jailID = "vm"

// chroot is where the jailer makes that, under its base folder.
const chroot = Program + "/" + jailID + "/root"

// The machine's files in its chroot. A snapshot holds the names of the disks
// and of the vsock socket, so those must never change.
const (
	kernelFile  = "kernel"
	initrdFile  = "initrd"
	rootFile    = "root"
	diskFile    = "disk"
	memoryFile  = "memory"
	stateFile   = "state"
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
	logPipe     = "log"
	metricsPipe = "metrics"
)

// Boot implements vmm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vmm.Spec, disk string) (vmm.Machine, error) {
	shared := map[string]string{kernelFile: spec.Kernel, initrdFile: spec.Initrd, rootFile: spec.RootDisk}
	return d.start(ctx, spec, shared, disk, func(m *machine) error {
		if err := m.configure(ctx); err != nil {
			return err
		}
		if err := m.api.act(ctx, models.InstanceActionInfoActionTypeInstanceStart); err != nil {
			return err
		}
		m.setRunning(true)
		// The main thread installs its filter after that reply, and before this one.
		return errorOf(m.api.state(ctx))
	})
}

// Restore implements vmm.Driver.
func (d *Driver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (vmm.Machine, error) {
	if from.Memory == "" || from.State == "" {
		return nil, errors.New("restore: the snapshot names no memory or state")
	}
	paged, err := wantsPager()
	if err != nil {
		return nil, err
	}
	shared := map[string]string{memoryFile: from.Memory, stateFile: from.State, rootFile: spec.RootDisk}
	return d.start(ctx, spec, shared, from.Disk, func(m *machine) (err error) {
		if paged {
			err = m.loadPaged(ctx, from)
		} else {
			err = m.load(ctx, "File", memoryFile)
		}
		if err != nil {
			return err
		}
		// It is paused already. But the main thread and every vCPU take part in
		// this call, and each does so only once it has installed its filter.
		return m.api.setState(ctx, models.VMStatePaused)
	})
}

// start launches a VMM, has fill put a guest in it, and checks its confinement.
func (d *Driver) start(ctx context.Context, spec vmm.Spec, shared map[string]string, disk string, fill func(*machine) error) (_ vmm.Machine, err error) {
	// The jailer starts in another folder.
	if spec.Dir, err = filepath.Abs(spec.Dir); err != nil {
		return nil, err
	}
	cell, err := jail.New(jail.Config{
		Dir: spec.Dir, Root: chroot,
		Network: spec.Network, Limits: jail.LimitsFor(spec.CPUs, spec.Memory),
	})
	if err != nil {
		return nil, fmt.Errorf("start firecracker: %w", err)
	}
	stopwatch.Lap(ctx, "make the jail")
	m := newMachine(spec, cell)
	err = inOrder(
		func() error { return m.launch(d.binaries, shared, disk) },
		func() error {
			defer stopwatch.Lap(ctx, "start the VMM")
			return m.explain(ctx, m.awaitAPI(ctx))
		},
		func() error { return m.explain(ctx, fill(m)) },
		cell.Check,
	)
	if err != nil {
		// On the wrong kind of mount, all that the VMM says is "permission denied".
		return nil, errors.Join(fmt.Errorf("start firecracker: %w", err), m.Close(), CheckFolder(spec.Dir))
	}
	return m, nil
}

func (m *machine) launch(b Binaries, shared map[string]string, disk string) (err error) {
	if err := m.jail.Share(shared); err != nil {
		return err
	}
	if m.diskSize, err = m.jail.Give(diskFile, disk); err != nil {
		return err
	}
	if err := m.spec.Network.GrantTap(m.jail.UID); err != nil {
		return err
	}
	if m.log, err = makePipe(m.jail, logPipe); err != nil {
		return err
	}
	if m.metrics, err = makePipe(m.jail, metricsPipe); err != nil {
		return err
	}
	// The jailer is given no flag for namespaces or cgroups, which are the jail's,
	// and none that makes it fork: it becomes Firecracker, and stays our child.
	id := strconv.Itoa(m.jail.UID)
	m.process, err = m.jail.Start(jail.Command{Privileged: true, Stdout: m.spec.Console, Args: []string{
		b.Jailer, "--id", jailID, "--exec-file", b.Firecracker, "--uid", id, "--gid", id, "--chroot-base-dir", m.spec.Dir,
		"--resource-limit", fmt.Sprint("fsize=", max(m.diskSize, m.spec.Memory, vmm.MaxState)),
		// By its API, the log could be moved only after it had begun on the console.
		"--", "--api-sock", apiSocket, "--log-path", logPipe, "--level", "Warning",
	}})
	if err != nil {
		return err
	}
	m.log.follow(m.process.Log())
	m.metrics.follow(&m.totals)
	return nil
}

// awaitAPI repeats the first request until there is a socket to take it.
func (m *machine) awaitAPI(ctx context.Context) error {
	for {
		_, err := m.api.PutMetrics(operations.NewPutMetricsParamsWithContext(ctx).WithBody(&models.Metrics{MetricsPath: new(metricsPipe)}))
		if !notListening(err) {
			return err
		}
		if err := m.rest(ctx); err != nil {
			return err
		}
	}
}
