package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"amberlab/vmm"
	"amberlab/vmm/room"
)

// Save migrates the machine to this process, which sorts the stream into a
// memory file and the rest.
func (m *machine) Save(ctx context.Context, base string) (*vmm.Saved, error) {
	saved := &vmm.Saved{}
	if err := m.save(ctx, base, saved); err != nil {
		return nil, errors.Join(fmt.Errorf("save the machine: %w", m.Explain(err)), saved.Close())
	}
	return saved, nil
}

func (m *machine) save(ctx context.Context, base string, saved *vmm.Saved) error {
	var state struct{ Running bool }
	if err := m.monitor.run(ctx, "query-status", nil, &state); err != nil {
		return err
	} else if state.Running {
		return errors.New("it is not paused")
	}
	// QEMU will not migrate twice unless it has run between.
	last := m.saved.Load()
	if last == nil {
		last = &migrated{base: base}
		if err := m.migrate(ctx, last); err != nil {
			return errors.Join(err, last.Close())
		}
		m.saved.Store(last)
	} else if last.base != vmm.Whole && last.base != base {
		return errors.New("it has been saved against another base")
	}
	saved.Changed = last.Changed
	var errs [3]error
	saved.Memory, errs[0] = reopen(last.Memory)
	saved.State, errs[1] = reopen(last.State)
	saved.Disk, errs[2] = m.jail.Take(diskFile, m.diskSize, m.diskSize)
	return errors.Join(errs[:]...)
}

// migrated has a machine's memory and state.
type migrated struct {
	vmm.Saved
	base string
}

func reopen(file *os.File) (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
}

func (m *machine) forgetSaved() {
	if saved := m.saved.Swap(nil); saved != nil {
		_ = saved.Close()
	}
}

func (m *machine) migrate(ctx context.Context, saved *migrated) error {
	var errs [2]error
	saved.Memory, errs[0] = m.nameless("saved-memory")
	saved.State, errs[1] = m.nameless("saved-state")
	err := errors.Join(errs[:]...)
	if err != nil {
		return err
	}
	var base *os.File
	if saved.base != vmm.Whole {
		if base, err = os.Open(saved.base); err != nil {
			return err
		}
		defer base.Close()
	}
	if err := saved.Memory.Truncate(m.spec.Memory); err != nil {
		return err
	}
	memory := newRAMWriter(room.Writer{File: saved.Memory}, m.spec.Memory, base)
	if base != nil {
		saved.Changed = memory.written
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
	if err := splitStream(stream, memory, room.Writer{File: saved.State}); err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	status, err := m.awaitStatus(ctx, "query-migrate", func(status string) bool { return status == "completed" || status == "failed" })
	if err == nil && status != "completed" {
		err = errors.New("QEMU's migration failed")
	}
	return err
}

// nameless returns a new file that is gone once it is closed.
func (m *machine) nameless(name string) (*os.File, error) {
	file, err := room.Create(filepath.Join(m.spec.Dir, name), 0o600)
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
