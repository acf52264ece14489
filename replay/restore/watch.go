package restore

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/vmmwatch"
	"amberlab/vmm"
	"amberlab/vmm/stopwatch"
)

// WatchedDriver calls Watch on each restored machine, before its vCPUs first run.
// If that fails, so does the restore.
type WatchedDriver struct {
	vmm.Driver
	Watch func(pid int, expected vmmwatch.Expected) error
}

// Restore implements vmm.Driver.
func (d WatchedDriver) Restore(ctx context.Context, spec vmm.Spec, from vmm.Snapshot) (vmm.Machine, error) {
	machine, err := d.Driver.Restore(ctx, spec, from)
	if err != nil {
		return nil, err
	}
	stopwatch.Lap(ctx, "load the snapshot")
	var habits vmm.Habits
	if habitual, ok := d.Driver.(vmm.Habitual); ok {
		habits = habitual.Habits()
	}
	if err := d.Watch(machine.PID(), vmmwatch.Expected(habits)); err != nil {
		return nil, errors.Join(err, machine.Close())
	}
	stopwatch.Lap(ctx, "watch the VMM")
	return machine, nil
}

func (c *Copy) startWatch(pid int, expected vmmwatch.Expected) (err error) {
	if c.watch, err = vmmwatch.Start(pid, expected); err != nil {
		c.Warning = strings.TrimPrefix(fmt.Sprint(c.Warning, "; ", err), "; ")
	}
	return nil
}

// Explain returns the VMM's anomaly in place of err, if it was killed for one.
func (c *Copy) Explain(err error) error {
	if e, found := c.watch.Anomaly(); found {
		call := strings.Join(strings.Fields(fmt.Sprintln(e.Syscall, e.Path, e.Detail)), " ")
		return fmt.Errorf("the copy's VMM was killed for calling %s (its guest may have taken it over)", event.Printable(call))
	}
	for _, other := range c.Others {
		err = other.Explain(err)
	}
	return err
}
