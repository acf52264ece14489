package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"amberlab/vmm"
)

// lock is held while the run's annexes change.
func (f Folder) lock() (*os.File, error) {
	dir, err := os.Open(string(f))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// CanTake returns the error that Take would, if it would refuse.
func (f Folder) CanTake(from Folder, trusted []PublicKey) error {
	if _, err := os.Lstat(string(f)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	_, err := f.newAnnexes(from, trusted)
	return err
}

// Take moves an intact run here, from the same file system. If the run is here
// already, it moves only the annexes that are new, which trusted keys must have
// signed: anyone with a copy can add a verdict, and a verdict can remove the run.
func (f Folder) Take(from Folder, trusted []PublicKey) error {
	if _, err := from.protectAll(); err != nil {
		return err
	}
	lock, err := f.lock()
	if errors.Is(err, fs.ErrNotExist) {
		return errors.Join(os.Rename(string(from), string(f)), syncDir(filepath.Dir(string(f))))
	} else if err != nil {
		return err
	}
	defer lock.Close()
	annexes, err := f.newAnnexes(from, trusted)
	for _, a := range annexes {
		if err == nil {
			err = errors.Join(os.MkdirAll(f.Path(AnnexDir), 0o755), os.Rename(a.Dir, f.Path(AnnexDir, a.Name())))
		}
	}
	return err
}

func (f Folder) newAnnexes(from Folder, trusted []PublicKey) ([]*Annex, error) {
	refuse := func(why string) error {
		return fmt.Errorf("run %s is here already, %s (read the bundle where it is, or first remove the run with `amberlab gc %s`)", f.ID(), why, f.ID())
	}
	same := func(name string) bool {
		ours, err1 := vmm.HashFile(f.Path(name))
		theirs, err2 := vmm.HashFile(from.Path(name))
		return err1 == nil && ours == theirs || errors.Is(err1, fs.ErrNotExist) && errors.Is(err2, fs.ErrNotExist)
	}
	if !same(ManifestFile) {
		return nil, refuse("with another seal")
	}
	if w, _ := f.Withheld(); w != nil && !same(WithheldFile) {
		return nil, refuse("with other parts withheld")
	}
	ours, err1 := f.Annexes("")
	theirs, err2 := from.Annexes("")
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	shared := min(len(ours), len(theirs))
	// Each annex covers those before it.
	if shared > 0 && !same(filepath.Join(AnnexDir, ours[shared-1].Name(), annexFile)) {
		return nil, refuse("with other annexes")
	}
	for _, a := range theirs[shared:] {
		if !slices.Contains(trusted, a.Key) {
			return nil, fmt.Errorf("run %s is here already, and its new annex %s is signed by the unknown key %s (if you trust that key, name it in the home's known-keys, or give it and the run's other keys with --key)", f.ID(), a.Name(), a.Key)
		}
		for name := range a.Files {
			if _, err := os.Lstat(filepath.Join(a.Dir, name)); err != nil {
				return nil, refuse("and part of the new annex " + a.Name() + " was withheld")
			}
		}
	}
	return theirs[shared:], nil
}

// keptMachine is nil if the folder has neither a snapshot nor a checkpoint.
func (f Folder) keptMachine() (*Machine, error) {
	for _, at := range append([]At{AtFreeze}, f.Checkpoints()...) {
		if kept, err := f.MachineAt(at); err == nil {
			return &kept.Machine, nil
		} else if !errors.Is(err, ErrNotKept) {
			return nil, err
		}
	}
	return nil, nil
}
