package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"amberlab/monitor/capture"
	"amberlab/monitor/event"
	"amberlab/monitor/vmmwatch"
	"amberlab/replay/evidence"
	"amberlab/vmm"
	"amberlab/vmm/network"
)

// ErrNotFrozen marks a run that left no machine to restore.
var ErrNotFrozen = evidence.ErrNotKept

// Templates finds the template that a frozen machine was restored from.
type Templates interface {
	// Origin returns its files, checked against the machine's TemplateID, and a
	// driver for the VMM that made it.
	Origin(machine evidence.Machine) (Base, vmm.Snapshot, error)
}

// Copy is a restored copy of a frozen run's machine.
type Copy struct {
	*Guest
	// Warning, if not empty, names a difference between the hosts, or a machine that is missing.
	Warning string
	// Others are the rest of its range, if that was restored with it.
	Others []*Copy

	network *network.Namespace
	watch   *vmmwatch.Watch
	// In a range, relay gives the guest's frames to its port on links.
	relay *capture.Capture
	links *network.Switch
}

// Source is a run's machine at one moment, checked and ready to unpack.
type Source struct {
	*evidence.Kept
	Base     Base
	Template vmm.Snapshot
	// Warning, if not empty, names a difference between the hosts.
	Warning string
}

// Find checks a run's seal, and that this host can restore a machine which it
// kept at a moment. An empty name is the agent's machine.
func Find(run evidence.Folder, name string, at evidence.At, templates Templates) (*Source, error) {
	if !run.Sealed() {
		return nil, fmt.Errorf("%w: run %s has not ended (wait for it, or freeze it)", ErrNotFrozen, run.ID())
	}
	if err := run.Verify(); err != nil {
		return nil, err
	}
	return FindAnother(run, name, at, templates)
}

// FindAnother is Find in a run whose seal that has checked.
func FindAnother(run evidence.Folder, name string, at evidence.At, templates Templates) (*Source, error) {
	kept, err := run.MemberAt(name, at)
	if err != nil {
		return nil, err
	}
	s := &Source{Kept: kept}
	if s.Base, s.Template, err = templates.Origin(kept.Machine); err == nil {
		s.Warning, err = s.Base.Driver.Identity().CanRestore(kept.Machine.VMM)
	}
	if err != nil {
		return nil, fmt.Errorf("restore run %s: %w", run.ID(), err)
	}
	return s, nil
}

// Wanted says what to restore of a run.
type Wanted struct {
	At evidence.At
	// Machine is empty for the agent's. Alone leaves out the rest of its range.
	Machine string
	Alone   bool
}

// Work is where copies are unpacked and run.
type Work interface {
	// Scratch returns a folder that exists.
	Scratch() string
	// MachineNamed returns a folder for a machine to make and own.
	MachineNamed(name string) string
}

// Frozen restores a copy of what Find finds. Nothing answers on its network but
// the copies of the rest of its range.
func Frozen(ctx context.Context, run evidence.Folder, want Wanted, templates Templates, work Work) (*Copy, error) {
	source, err := Find(run, want.Machine, want.At, templates)
	if err != nil {
		return nil, err
	}
	members, err := run.Members()
	if err != nil {
		return nil, err
	} else if want.Alone || len(members) == 1 {
		return source.Copy(ctx, run.ID(), work.Scratch(), work.MachineNamed(""))
	}
	chosen := max(0, slices.IndexFunc(members, func(m evidence.Member) bool { return m.Name == want.Machine }))
	sources := make([]*Source, len(members))
	var warnings []string
	sources[chosen] = source
	for i, m := range members {
		if i == chosen {
			continue
		}
		if sources[i], err = FindAnother(run, m.Name, want.At, templates); errors.Is(err, ErrNotFrozen) {
			warnings = append(warnings, fmt.Sprintf("the machine %s was not kept, so it is missing", m.Name))
		} else if err != nil {
			return nil, err
		}
	}

	links, copies, errs := NewSwitch(members), make([]*Copy, len(members)), make([]error, len(members))
	var restoring sync.WaitGroup
	for i, m := range members {
		if sources[i] == nil {
			continue
		}
		restoring.Go(func() {
			scratch := filepath.Join(work.Scratch(), "unpacked-"+m.Name)
			if errs[i] = os.Mkdir(scratch, 0o755); errs[i] == nil {
				copies[i], errs[i] = sources[i].copyOn(ctx, links.Port(i), run.ID(), scratch, work.MachineNamed(m.Name))
			}
		})
	}
	restoring.Wait()
	c := copies[chosen]
	others := slices.DeleteFunc(copies, func(other *Copy) bool { return other == nil || other == c })
	if err := errors.Join(errs...); err != nil {
		links.Shut()
		for _, made := range append(others, c) {
			if made != nil {
				err = errors.Join(err, made.Close())
			}
		}
		return nil, err
	}
	c.Others, c.links = others, links
	c.Warning = strings.TrimPrefix(strings.Join(append([]string{c.Warning}, warnings...), "; "), "; ")
	return c, nil
}

// NewSwitch returns the private networks of a range, with a port for each member.
func NewSwitch(members []evidence.Member) *network.Switch {
	var addresses [][]netip.Prefix
	for _, m := range members {
		addresses = append(addresses, m.Addresses)
	}
	return network.NewSwitch(addresses...)
}

// Copy is Frozen for one machine whose source is at hand, and id names its run.
// It unpacks into the folder scratch, and the machine makes and owns machineDir.
func (s Source) Copy(ctx context.Context, id, scratch, machineDir string) (*Copy, error) {
	return s.copyOn(ctx, nil, id, scratch, machineDir)
}

func (s Source) copyOn(ctx context.Context, port *network.Port, id, scratch, machineDir string) (*Copy, error) {
	files, err := s.Unpack(s.Template, scratch)
	if err != nil {
		return nil, err
	}
	c := &Copy{Warning: s.Warning}
	if c.network, err = network.New(); err != nil {
		return nil, err
	}
	s.Base.Driver = WatchedDriver{s.Base.Driver, c.startWatch}
	if err = c.network.Shut(); err == nil && port != nil {
		err = c.join(port)
	}
	if err == nil {
		c.Guest, err = s.Base.Restore(ctx, Place{Dir: machineDir, Network: c.network, Console: io.Discard}, files)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("restore run %s: %w", id, c.Explain(err)), c.Close())
	}
	return c, nil
}

// join carries the copy's frames as a live run does, and records none.
func (c *Copy) join(port *network.Port) error {
	const maxFlows = 1 << 18
	if err := port.Plug(c.network); err != nil {
		return err
	}
	return c.network.Do(func() (err error) {
		c.relay, err = capture.Start(capture.Config{Interface: network.TapName, Peers: port, MaxFlows: maxFlows, Sink: func(event.Event) {}})
		return err
	})
}

// Wake lets the copy's workload go on, with no rule to judge it. A call that was
// held meets its tripwire again, which stops the workload as before.
func (c *Copy) Wake(ctx context.Context) error {
	ctx, cancel := withDeadline(ctx)
	defer cancel()
	if err := c.Envd.Retry(ctx); err != nil {
		return err
	}
	return c.Envd.Thaw(ctx)
}

// Close ends the copy and its Others, and with them all that was done there.
func (c *Copy) Close() error {
	var errs []error
	if c.links != nil {
		c.links.Shut()
	}
	for _, other := range c.Others {
		errs = append(errs, other.Close())
	}
	if c.Guest != nil {
		errs = append(errs, c.Guest.Close())
	}
	if c.relay != nil {
		errs = append(errs, c.relay.Close())
	}
	return errors.Join(append(errs, c.watch.Close(), c.network.Close())...)
}
