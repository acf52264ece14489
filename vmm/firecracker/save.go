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

	"amberlab/vmm"
	"amberlab/vmm/room"
)

const (
	savedMemoryFile = "saved-memory"
	savedStateFile  = "saved-state"
	// spillFolder takes the state when the disk is full.
	spillFolder  = "spill"
	spilledState = spillFolder + "/" + savedStateFile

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
		func() (err error) {
			saved.State, err = m.snapshotAndTakeState(ctx)
			return err
		},
		func() error {
			var errs [2]error
			saved.Memory, errs[0] = m.jail.Take(savedMemoryFile, m.spec.Memory, m.spec.Memory)
			saved.Disk, errs[1] = m.jail.Take(diskFile, m.diskSize, m.diskSize)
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

// snapshotAndTakeState has the state written to memory if the disk is full. No room
// can be held for that file, since the VMM empties it first.
func (m *machine) snapshotAndTakeState(ctx context.Context) (*os.File, error) {
	err := m.snapshot(ctx, savedStateFile)
	if err == nil {
		return m.jail.Take(savedStateFile, 1, vmm.MaxState)
	} else if !room.SaysFull(err) {
		return nil, m.explain(ctx, err)
	}
	if err := room.MkdirAll(filepath.Join(m.jail.Root, spillFolder), 0o700); err != nil {
		return nil, err
	}
	spill, mountErr := m.jail.MountMemory(spillFolder, vmm.MaxState)
	if mountErr != nil {
		return nil, errors.Join(err, mountErr)
	}
	defer spill.Close()
	if err := m.snapshot(ctx, spilledState); err != nil {
		return nil, m.explain(ctx, err)
	}
	return m.jail.TakeFrom(spill, savedStateFile, 1, vmm.MaxState)
}

func (m *machine) snapshot(ctx context.Context, state string) error {
	// The VMM would refuse too, but only after it had reset the control connection.
	if now, err := m.api.state(ctx); err != nil {
		return err
	} else if now != models.InstanceInfoStatePaused {
		return refusal("it is not paused")
	}
	return errorOf(m.api.CreateSnapshot(operations.NewCreateSnapshotParamsWithContext(ctx).WithBody(&models.SnapshotCreateParams{
		SnapshotType: models.SnapshotCreateParamsSnapshotTypeFull, SnapshotPath: new(state), MemFilePath: new(savedMemoryFile),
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
