package restore

import (
	"context"
	"errors"
	"fmt"
	"io"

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

// Copy is a restored copy of a frozen run.
type Copy struct {
	*Guest
	// Warning, if not empty, names a difference between the hosts.
	Warning string
	network *network.Namespace
	watch   *vmmwatch.Watch
}

// Source is a run's machine at one moment, checked and ready to unpack.
type Source struct {
	*evidence.Kept
	Base     Base
	Template vmm.Snapshot
	// Warning, if not empty, names a difference between the hosts.
	Warning string
}

// Find checks a run's seal, and that this host can restore the machine which it
// kept at a moment.
func Find(run evidence.Folder, at evidence.At, templates Templates) (*Source, error) {
	if !run.Sealed() {
		return nil, fmt.Errorf("%w: run %s has not ended (wait for it, or freeze it)", ErrNotFrozen, run.ID())
	}
	if err := run.Verify(); err != nil {
		return nil, err
	}
	kept, err := run.MachineAt(at)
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

// Frozen restores a copy of what Find finds, on a network where nothing answers.
// It unpacks into the folder scratch, and the machine makes and owns machineDir.
func Frozen(ctx context.Context, run evidence.Folder, at evidence.At, templates Templates, scratch, machineDir string) (*Copy, error) {
	source, err := Find(run, at, templates)
	if err != nil {
		return nil, err
	}
	return source.Copy(ctx, run.ID(), scratch, machineDir)
}

// Copy is Frozen for a source that is already at hand, and id names its run.
func (s Source) Copy(ctx context.Context, id, scratch, machineDir string) (*Copy, error) {
	files, err := s.Unpack(s.Template, scratch)
	if err != nil {
		return nil, err
	}
	c := &Copy{Warning: s.Warning}
	if c.network, err = network.New(); err != nil {
		return nil, err
	}
	s.Base.Driver = WatchedDriver{s.Base.Driver, c.startWatch}
	if err = c.network.Shut(); err == nil {
		c.Guest, err = s.Base.Restore(ctx, Place{Dir: machineDir, Network: c.network, Console: io.Discard}, files)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("restore run %s: %w", id, c.Explain(err)), c.watch.Close(), c.network.Close())
	}
	return c, nil
}

// Close ends the copy, and with it all that was done there.
func (c *Copy) Close() error { return errors.Join(c.Guest.Close(), c.watch.Close(), c.network.Close()) }
