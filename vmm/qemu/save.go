package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"amberlab/vmm"
)

// Save migrates the machine to this process, which sorts the stream into a
// memory file and the rest.
func (m *machine) Save(ctx context.Context) (*vmm.Saved, error) {
	saved := &vmm.Saved{}
	if err := m.save(ctx, saved); err != nil {
		return nil, errors.Join(fmt.Errorf("save the machine: %w", m.Explain(err)), saved.Close())
	}
	return saved, nil
}

func (m *machine) save(ctx context.Context, saved *vmm.Saved) error {
	var state struct{ Running bool }
	if err := m.monitor.run(ctx, "query-status", nil, &state); err != nil {
		return err
	} else if state.Running {
		return errors.New("it is not paused")
	}
	// QEMU will not migrate twice unless it has run between.
	last := m.saved.Load()
	if last == nil {
		last = &vmm.Saved{}
		if err := m.migrate(ctx, last); err != nil {
			return errors.Join(err, last.Close())
		}
		m.saved.Store(last)
	}
	var errs [3]error
	saved.Memory, errs[0] = reopen(last.Memory)
	saved.State, errs[1] = reopen(last.State)
	saved.Disk, errs[2] = m.jail.Take(diskFile, m.diskSize, m.diskSize)
	return errors.Join(errs[:]...)
}

func reopen(file *os.File) (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
}

func (m *machine) forgetSaved() {
	if saved := m.saved.Swap(nil); saved != nil {
		_ = saved.Close()
	}
}

func (m *machine) migrate(ctx context.Context, saved *vmm.Saved) error {
	var errs [2]error
	saved.Memory, errs[0] = m.nameless()
	saved.State, errs[1] = m.nameless()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if err := saved.Memory.Truncate(m.spec.Memory); err != nil {
		return err
	}

	stream, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer stream.Close()
	// With room to run ahead, QEMU need not take turns with us. It works without.
	_ = unix.SetsockoptInt(int(theirs.Fd()), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4<<20)
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	err = errors.Join(
		m.monitor.run(ctx, "getfd", map[string]any{"fdname": "save"}, nil, theirs),
		theirs.Close(),
		m.monitor.run(ctx, "migrate-set-parameters", map[string]any{"max-bandwidth": int64(1) << 40}, nil),
	)
	if err != nil {
		return err
	}
	if err := m.monitor.run(ctx, "migrate", map[string]any{"uri": "fd:save"}, nil); err != nil {
		return err
	}
	if err := splitStream(stream, saved.Memory, m.spec.Memory, saved.State); err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	status, err := m.awaitStatus(ctx, "query-migrate", func(status string) bool { return status == "completed" || status == "failed" })
	if err == nil && status != "completed" {
		err = errors.New("QEMU's migration failed")
	}
	return err
}

// nameless returns a new file that is gone once it is closed.
func (m *machine) nameless() (*os.File, error) {
	file, err := os.CreateTemp(m.spec.Dir, "saved-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
