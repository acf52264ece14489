// Package restore brings a saved machine back to life, with its workload
// stopped: a template for a new run, or a copy of a frozen run for replay.
//
// It never changes what it restores from. The caller closes the Guest.
package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"amberlab/envd/client"
	"amberlab/envd/wire"
	"amberlab/vmm"
	"amberlab/vmm/network"
)

// startDeadline allows for a boot under emulation on a busy host.
const startDeadline = 3 * time.Minute

var guestNetwork = wire.Network{
	Addresses: []netip.Prefix{network.GuestIPv4, network.GuestIPv6},
	Gateways:  []netip.Addr{network.GatewayIPv4, network.GatewayIPv6},
}

// Base is what all machines of one template share.
type Base struct {
	Driver                   vmm.Driver
	CPUs                     int
	Memory                   int64
	Kernel, Initrd, RootDisk string
}

// Place is where one machine lives.
type Place struct {
	// Dir is a folder for the machine to make and own.
	Dir     string
	Network *network.Namespace
	Console io.Writer
}

// KernelArgs are the guest's, on every VMM. A guest that panics hangs and does
// not restart, so that its memory can be kept.
//
// The sensor's programs must not be preempted: they share a buffer on each CPU, and
// the kernel would skip one that was already running there.
const KernelArgs = "quiet panic=0 audit=0 preempt=voluntary"

// Spec describes the base's machine at a place.
func (b Base) Spec(at Place) vmm.Spec {
	return vmm.Spec{
		Dir: at.Dir, Network: at.Network, Console: at.Console,
		CPUs: b.CPUs, Memory: b.Memory, Kernel: b.Kernel, Initrd: b.Initrd, RootDisk: b.RootDisk, KernelArgs: KernelArgs,
		Control: vmm.Control{SerialName: wire.SerialPortName, VsockPort: wire.VsockPort},
	}
}

// Guest is a running machine and a session with its envd.
type Guest struct {
	Machine vmm.Machine
	Envd    *client.Client
}

// Close ends the machine. It may be called again.
func (g *Guest) Close() error {
	err := g.Machine.Close()
	return errors.Join(err, g.Envd.Close())
}

// Boot starts the base's kernel on a blank disk, and gives it its addresses.
func (b Base) Boot(ctx context.Context, at Place, disk string) (*Guest, error) {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	machine, err := b.Driver.Boot(ctx, b.Spec(at), disk)
	if err != nil {
		return nil, err
	}
	g, err := attach(ctx, machine, false)
	if err != nil {
		return nil, err
	}
	if err := g.Envd.ConfigureNetwork(ctx, guestNetwork); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Join gives a restored template its addresses on the private networks of a range.
func (g *Guest) Join(ctx context.Context, addresses []netip.Prefix) error {
	if err := g.Envd.ConfigureNetwork(ctx, wire.Network{Addresses: addresses}); err != nil {
		return err
	}
	// With no gateways to add, that has emptied the file.
	var resolvers []byte
	for _, gateway := range guestNetwork.Gateways {
		resolvers = fmt.Appendf(resolvers, "nameserver %s\n", gateway)
	}
	return g.Envd.Plant(ctx, "root", "/etc/resolv.conf", 0o644, resolvers)
}

// Restore starts a copy of a snapshot.
func (b Base) Restore(ctx context.Context, at Place, from vmm.Snapshot) (*Guest, error) {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	machine, err := b.Driver.Restore(ctx, b.Spec(at), from)
	if err != nil {
		return nil, err
	}
	return attach(ctx, machine, true)
}

func withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, startDeadline, fmt.Errorf("no answer in %s", startDeadline))
}

// ConnectTries allows for Firecracker, which resets a guest's connections as it
// goes on from a snapshot, and may catch a new one too.
const ConnectTries = 3

// attach opens a session, and closes the machine if it cannot.
func attach(ctx context.Context, machine vmm.Machine, paused bool) (*Guest, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		// The session's first bytes stop the workload. They get a head start, so
		// that they are waiting when the vCPUs run.
		if paused {
			time.Sleep(2 * time.Millisecond)
			if err := machine.Resume(ctx); err != nil {
				cancel(err)
			}
		}
		select {
		case <-machine.Done():
			cancel(machine.Err())
		case <-ctx.Done():
		}
	}()
	envd, err := Connect(ctx, machine)
	for try := 1; err != nil && paused && try < ConnectTries && ctx.Err() == nil; try++ {
		envd, err = Connect(ctx, machine)
	}
	if err != nil {
		return nil, errors.Join(err, machine.Close())
	}
	return &Guest{Machine: machine, Envd: envd}, nil
}

// Connect opens a new session with a machine's envd, once any other is closed.
func Connect(ctx context.Context, machine vmm.Machine) (*client.Client, error) {
	conn, err := machine.Dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("reach the guest: %w", err)
	}
	return client.Connect(ctx, conn)
}
