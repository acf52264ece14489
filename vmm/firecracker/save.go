package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sys/unix"

	"amberlab/vmm"
	"amberlab/vmm/room"
)

const (
	savedMemoryFile = "saved-memory"
	savedStateFile  = "saved-state"

	// roomPart is how much of a reserve is asked for at a time.
	roomPart = 4 << 20
)

// Save has the VMM write a full snapshot in its chroot, and takes it from there.
func (m *machine) Save(ctx context.Context, _ string) (*vmm.Saved, error) {
	saved := &vmm.Saved{}
	// The VMM writes over a file that is there, so each Save needs new ones. With
	// no name, they also give their space back as soon as they are closed.
	err := inOrder(
		m.unlinkSaved,
		m.allocateMemory,
		func() error { return m.explain(ctx, m.insistOnSnapshot(ctx)) },
		func() error {
			var errs [3]error
			saved.Memory, errs[0] = m.jail.Take(savedMemoryFile, m.spec.Memory, m.spec.Memory)
			saved.State, errs[1] = m.jail.Take(savedStateFile, 1, vmm.MaxState)
			saved.Disk, errs[2] = m.jail.Take(diskFile, m.diskSize, m.diskSize)
			return errors.Join(errs[:]...)
		},
	)
	if err := errors.Join(err, m.unlinkSaved()); err != nil {
		return nil, errors.Join(fmt.Errorf("save the machine: %w", err), saved.Close())
	}
	return saved, nil
}

// allocateMemory gives the VMM a file to write over, which a full disk cannot cut short.
func (m *machine) allocateMemory() error {
	file, err := room.Create(filepath.Join(m.jail.Root, savedMemoryFile), 0o600)
	if err != nil {
		return err
	}
	if err = room.Allocate(file, m.spec.Memory, roomPart); errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, file.Chown(m.jail.UID, m.jail.UID), file.Close())
}

// insistOnSnapshot finds room for the state file, which cannot be held since the VMM
// empties that first. Its word that the disk is full counts only if the disk agrees.
func (m *machine) insistOnSnapshot(ctx context.Context) error {
	return room.Insist(m.jail.Root, roomPart, func() (err error) {
		// Room may have come free since the first failure.
		for range 2 {
			var disk unix.Statfs_t
			if err = m.snapshot(ctx); !room.SaysFull(err) {
				break
			} else if unix.Statfs(m.jail.Root, &disk) == nil && int64(disk.Bavail)*disk.Bsize < vmm.MaxState {
				return fmt.Errorf("%w: %w", unix.ENOSPC, err)
			}
		}
		return err
	})
}

func (m *machine) snapshot(ctx context.Context) error {
	// The VMM would refuse too, but only after it had reset the control connection.
	if state, err := m.api.state(ctx); err != nil {
		return err
	} else if state != models.InstanceInfoStatePaused {
		return refusal("it is not paused")
	}
	return errorOf(m.api.CreateSnapshot(operations.NewCreateSnapshotParamsWithContext(ctx).WithBody(&models.SnapshotCreateParams{
		SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull, SnapshotPath: new(savedStateFile), MemFilePath: new(savedMemoryFile),
	})))
}

func (m *machine) unlinkSaved() error {
	for _, name := range []string{savedMemoryFile, savedStateFile} {
		if err := os.Remove(filepath.Join(m.jail.Root, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
